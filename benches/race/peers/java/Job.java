import java.io.IOException;
import java.io.OutputStream;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;

/** One run of one workload. The race-workload crate defines it, and the conversation with the runner. */
final class Job {
    static final int BATCH_BYTES = 1_000_000;

    private final Map<String, String> pairs = new HashMap<>();
    private final byte[][] keys;
    private final byte[][] values;

    Job(String[] arguments) throws IOException {
        for (String argument : arguments) {
            String[] pair = argument.split("=", 2);
            pairs.put(pair[0], pair[pair.length - 1]);
        }
        byte[] corpus = Files.readAllBytes(Path.of(text("corpus")));
        int keyBytes = number("key_bytes");
        int entryBytes = keyBytes + number("value_bytes");
        keys = new byte[corpus.length / entryBytes][];
        values = new byte[keys.length][];
        for (int i = 0; i < keys.length; i++) {
            int start = i * entryBytes;
            keys[i] = keyBytes == 0 ? null : Arrays.copyOfRange(corpus, start, start + keyBytes);
            values[i] = Arrays.copyOfRange(corpus, start + keyBytes, start + entryBytes);
        }
    }

    String text(String name) {
        String value = pairs.get(name);
        if (value == null) {
            throw new IllegalArgumentException("the argument " + name + "=... is missing; the race supplies it");
        }
        return value;
    }

    int number(String name) {
        return Integer.parseInt(text(name));
    }

    boolean is(String name) {
        return Boolean.parseBoolean(text(name));
    }

    byte[] key(int index) {
        return keys[index & (keys.length - 1)];
    }

    byte[] value(int index) {
        return values[index & (values.length - 1)];
    }

    /** Calls the work for the warm-up, and again for the records that are measured. */
    void run(Work work) throws Exception {
        work.run(number("warm_up"), new Tally());
        System.out.println("ready");
        System.in.read();

        Tally tally = new Tally();
        work.run(number("records"), tally);
        // A first concatenation would have its bootstrap counted as the client's CPU.
        System.out.println(new StringBuilder("done ").append(tally.records).append(' ').append(tally.touched));

        System.out.println(tally.micros.stream().map(String::valueOf).collect(Collectors.joining(" ")));
        System.in.transferTo(OutputStream.nullOutputStream());
    }

    interface Work {
        void run(int records, Tally tally) throws Exception;
    }

    static final class Tally {
        int records;
        private long touched;
        private final List<Long> micros = new ArrayList<>();

        void touch(ByteBuffer value) {
            records++;
            long id = Integer.toUnsignedLong(value.getInt(value.position() + 8));
            touched += value.remaining() + id + (value.get(value.limit() - 1) & 0xff);
        }

        void committed(int count, long begunNanos) {
            records += count;
            micros.add((System.nanoTime() - begunNanos) / 1000);
        }
    }
}
