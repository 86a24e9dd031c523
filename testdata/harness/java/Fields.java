import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.DataInputStream;
import java.io.DataOutputStream;
import java.io.IOException;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;

/** A command or its answer: a list of nullable byte strings, with numbers as decimal text. */
final class Fields {
    private final List<byte[]> fields = new ArrayList<>();
    private int next;

    static Fields readFrom(DataInputStream in) throws IOException {
        Fields read = new Fields();
        for (int left = in.readInt(); left > 0; left--) {
            int length = in.readInt();
            read.addBytes(length < 0 ? null : in.readNBytes(length));
        }
        return read;
    }

    void writeTo(DataOutputStream out) throws IOException {
        out.writeInt(fields.size());
        for (byte[] field : fields) {
            out.writeInt(field == null ? -1 : field.length);
            if (field != null) {
                out.write(field);
            }
        }
    }

    Fields addBytes(byte[] field) {
        fields.add(field);
        return this;
    }

    Fields add(Object field) {
        return addBytes(field.toString().getBytes(UTF_8));
    }

    boolean hasMore() {
        return next < fields.size();
    }

    byte[] bytes() {
        return fields.get(next++);
    }

    String text() {
        byte[] field = bytes();
        return field == null ? null : new String(field, UTF_8);
    }

    Integer int32() {
        String field = text();
        return field == null ? null : Integer.valueOf(field);
    }

    Long int64() {
        String field = text();
        return field == null ? null : Long.valueOf(field);
    }

    /** Reads a count, then that many keys and values. */
    Map<String, String> pairs() {
        Map<String, String> pairs = new HashMap<>();
        for (int left = int32(); left > 0; left--) {
            pairs.put(text(), text());
        }
        return pairs;
    }
}
