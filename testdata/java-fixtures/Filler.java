import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import org.apache.kafka.common.Uuid;
import org.apache.kafka.common.protocol.ApiMessage;
import org.apache.kafka.common.protocol.Message;
import org.apache.kafka.common.protocol.types.RawTaggedField;
import org.apache.kafka.common.record.internal.MemoryRecords;

/** Sets the fields that a message has at one version. */
final class Filler {
    enum Style {
        /** Every field has a value of its own, and every structure has unknown tags. */
        FULL,
        /** Whatever can be null is null. Other lists of structures have one item, and the rest keeps its default. */
        NULLS,
        /** As NULLS, but no list of structures is null, so that the fields inside those are reached too. */
        INNER_NULLS,
        /** Nothing is set. */
        DEFAULT
    }

    private final Schema schema;
    private final int version;
    private final Style style;
    private int serial;

    Filler(Schema schema, int version, Style style) {
        this.schema = schema;
        this.version = version;
        this.style = style;
    }

    void fill(ApiMessage message) throws ReflectiveOperationException {
        if (style != Style.DEFAULT) {
            fill(message, schema.fields());
        }
    }

    private void fill(Message structure, List<Schema.Field> fields) throws ReflectiveOperationException {
        for (Schema.Field field : fields) {
            if (field.versions().has(version)) {
                fill(structure, field);
            }
        }
        if (style == Style.FULL && schema.isFlexible(version)) {
            structure.unknownTaggedFields().add(new RawTaggedField(9, new byte[] {(byte) ++serial, 1}));
            structure.unknownTaggedFields().add(new RawTaggedField(300, new byte[0]));
        }
    }

    private void fill(Message structure, Schema.Field field) throws ReflectiveOperationException {
        java.lang.reflect.Field slot = field.in(structure);
        boolean wantsNull = style == Style.NULLS || (style == Style.INNER_NULLS && !field.isStructure());
        if (wantsNull && field.nullableVersions().has(version)) {
            slot.set(structure, null);
        } else if (style == Style.FULL || field.isStructure()) {
            slot.set(structure, field.isArray() ? array(structure, field) : item(structure, field));
        }
    }

    private Object array(Message structure, Schema.Field field) throws ReflectiveOperationException {
        // Two items show that a list is read to its end. Deeper lists of structures have one, to keep the files small.
        boolean two = style == Style.FULL && (structure instanceof ApiMessage || !field.isStructure());
        List<Object> items = new ArrayList<>();
        while (items.size() < (two ? 2 : 1)) {
            items.add(item(structure, field));
        }
        Class<?> type = field.in(structure).getType();
        if (type.isInstance(items)) {
            return items;
        }
        Object keyed = type.getConstructor().newInstance();
        Collection.class.getMethod("addAll", Collection.class).invoke(keyed, items);
        return keyed;
    }

    private Object item(Message structure, Schema.Field field) throws ReflectiveOperationException {
        if (field.isStructure()) {
            Class<?> type = Class.forName(structure.getClass().getNestHost().getName() + "$" + field.itemType());
            Message inner = (Message) type.getConstructor().newInstance();
            fill(inner, schema.fieldsIn(field));
            return inner;
        }
        int n = ++serial;
        return switch (field.itemType()) {
            case "bool" -> Boolean.valueOf(!field.in(structure).getBoolean(structure));
            case "int8" -> Byte.valueOf((byte) (n + 1));
            case "int16" -> Short.valueOf((short) (field.isErrorCode() ? n : 1_000 + n));
            case "int32" -> Integer.valueOf(100_000_000 + n);
            case "int64" -> Long.valueOf(-5_000_000_000L - n);
            case "uuid" -> new Uuid(0xfbff_0102_0304_0506L, 0x0708_090a_0b0c_0d00L + n);
            case "string" -> "\u00e9" + n;
            case "bytes" -> field.in(structure).getType() == byte[].class ? counting(n) : ByteBuffer.wrap(counting(n));
            case "records" -> MemoryRecords.readableRecords(ByteBuffer.wrap(counting(n)));
            default -> throw new IllegalArgumentException("no value for type " + field.itemType());
        };
    }

    /** Long enough that the compact length takes two bytes. */
    private static byte[] counting(int first) {
        byte[] bytes = new byte[128 + first];
        for (int i = 0; i < bytes.length; i++) {
            bytes[i] = (byte) (first + i);
        }
        return bytes;
    }
}
