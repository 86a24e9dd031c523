import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.Locale;
import java.util.StringJoiner;
import org.apache.kafka.common.protocol.ApiMessage;
import org.apache.kafka.common.protocol.Errors;
import org.apache.kafka.common.protocol.Message;
import org.apache.kafka.common.protocol.types.RawTaggedField;
import org.apache.kafka.common.record.internal.MemoryRecords;

/**
 * Prints a message as Rust's {@code Debug} must print it: every field by name, including those that the version lacks
 * and that therefore hold their defaults.
 */
record RustDebug(Schema schema, Schema.Versions supported) {
    String print(ApiMessage message) throws ReflectiveOperationException {
        return structure(schema.name(), message, schema.fields());
    }

    private String structure(String name, Message structure, List<Schema.Field> fields)
            throws ReflectiveOperationException {
        List<Schema.Field> ordered = new ArrayList<>(fields);
        ordered.removeIf(field -> !field.versions().overlaps(supported));
        ordered.sort(Comparator.comparing(Schema.Field::isTagged));

        StringJoiner text = new StringJoiner(", ", name + " { ", " }");
        for (Schema.Field field : ordered) {
            text.add(rustName(field) + ": " + value(field, field.in(structure).get(structure)));
        }
        if (!structure.unknownTaggedFields().isEmpty()) {
            StringJoiner tags = new StringJoiner(", ", "unknown_tags: {", "}");
            for (RawTaggedField tag : structure.unknownTaggedFields()) {
                tags.add(tag.tag() + ": " + length(tag.size()));
            }
            text.add(tags.toString());
        }
        return text.toString();
    }

    private String value(Schema.Field field, Object value) throws ReflectiveOperationException {
        if (value == null) {
            return "None";
        }
        String text = field.isArray() ? array(field, (Iterable<?>) value) : item(field, value);
        return field.nullableVersions().overlaps(supported) ? "Some(" + text + ")" : text;
    }

    private String array(Schema.Field field, Iterable<?> items) throws ReflectiveOperationException {
        StringJoiner text = new StringJoiner(", ", "[", "]");
        for (Object item : items) {
            text.add(item(field, item));
        }
        return text.toString();
    }

    private String item(Schema.Field field, Object item) throws ReflectiveOperationException {
        if (item instanceof Message inner) {
            return structure(field.itemType(), inner, schema.fieldsIn(field));
        }
        if (item instanceof MemoryRecords records) {
            return length(records.sizeInBytes());
        }
        if (item instanceof byte[] bytes) {
            return length(bytes.length);
        }
        if (item instanceof ByteBuffer buffer) {
            return length(buffer.remaining());
        }
        if (item instanceof String text) {
            boolean secret = schema.name().equals("IncrementalAlterConfigsRequest") && field.name().equals("value");
            return secret ? length(Fixtures.utf8(text).length) : '"' + text + '"';
        }
        return field.isErrorCode() ? Errors.forCode((Short) item).name() : item.toString();
    }

    private static String length(int bytes) {
        return "<" + bytes + " bytes>";
    }

    private static String rustName(Schema.Field field) {
        String name = field.isErrorCode() ? field.name().replaceFirst("Code$", "") : field.name();
        return name.replaceAll("([A-Z])", "_$1").toLowerCase(Locale.ROOT);
    }
}
