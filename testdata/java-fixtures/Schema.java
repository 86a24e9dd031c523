import com.fasterxml.jackson.core.JsonParser;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.io.InputStream;
import java.util.ArrayList;
import java.util.List;
import org.apache.kafka.common.protocol.ApiMessage;

/** A message's description in the kafka-clients jar, which says what fields each version has. */
record Schema(JsonNode root) {
    private static final ObjectMapper JSON = new ObjectMapper().enable(JsonParser.Feature.ALLOW_COMMENTS);

    static Schema of(ApiMessage message) throws IOException {
        String name = message.getClass().getSimpleName().replaceFirst("Data$", "");
        try (InputStream json = ApiMessage.class.getResourceAsStream("/common/message/" + name + ".json")) {
            return new Schema(JSON.readTree(json));
        }
    }

    String name() {
        return root.get("name").asText();
    }

    boolean isFlexible(int version) {
        return Versions.of(root.path("flexibleVersions")).has(version);
    }

    List<Field> fields() {
        return fieldsOf(root);
    }

    /** The fields of the structure that a field holds; empty if it holds anything else. */
    List<Field> fieldsIn(Field field) {
        for (JsonNode common : root.path("commonStructs")) {
            if (common.get("name").asText().equals(field.itemType())) {
                return fieldsOf(common);
            }
        }
        return fieldsOf(field.node());
    }

    private static List<Field> fieldsOf(JsonNode structure) {
        List<Field> fields = new ArrayList<>();
        structure.path("fields").forEach(node -> fields.add(new Field(node)));
        return fields;
    }

    record Field(JsonNode node) {
        String name() {
            String name = node.get("name").asText();
            return Character.toLowerCase(name.charAt(0)) + name.substring(1);
        }

        String itemType() {
            return node.get("type").asText().replace("[]", "");
        }

        boolean isArray() {
            return node.get("type").asText().startsWith("[]");
        }

        boolean isStructure() {
            return Character.isUpperCase(itemType().charAt(0));
        }

        boolean isErrorCode() {
            return node.get("name").asText().endsWith("ErrorCode");
        }

        boolean isTagged() {
            return node.has("tag");
        }

        Versions versions() {
            return Versions.of(node.get("versions"));
        }

        Versions nullableVersions() {
            return Versions.of(node.path("nullableVersions"));
        }

        /** The field of Kafka's generated class. */
        java.lang.reflect.Field in(Object structure) throws NoSuchFieldException {
            java.lang.reflect.Field field = structure.getClass().getDeclaredField(name());
            field.setAccessible(true);
            return field;
        }
    }

    record Versions(int oldest, int newest) {
        static Versions of(JsonNode range) {
            String text = range.asText("none");
            if (text.equals("none")) {
                return new Versions(0, -1);
            }
            String[] ends = text.replace("+", "-" + Short.MAX_VALUE).split("-");
            return new Versions(Integer.parseInt(ends[0]), Integer.parseInt(ends[ends.length - 1]));
        }

        boolean has(int version) {
            return oldest <= version && version <= newest;
        }

        boolean overlaps(Versions other) {
            return Math.max(oldest, other.oldest) <= Math.min(newest, other.newest);
        }
    }
}
