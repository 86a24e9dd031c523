import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;

/** Writes what Kafka's own classes make of every message and batch, for the protocol crate's tests. */
public final class Fixtures {
    private Fixtures() {}

    public static void main(String[] args) throws IOException, ReflectiveOperationException {
        if (args.length != 1) {
            System.err.println("usage: Fixtures TESTDATA_DIRECTORY");
            System.exit(2);
        }
        Path testdata = Path.of(args[0]);
        FrameFixtures.write(Files.createDirectories(testdata.resolve("frames")));
        BatchFixtures.write(Files.createDirectories(testdata.resolve("batches")));
    }

    static byte[] utf8(String text) {
        return text.getBytes(StandardCharsets.UTF_8);
    }

    /** The buffer's remaining bytes. The buffer itself does not move. */
    static byte[] bytes(ByteBuffer buffer) {
        byte[] bytes = new byte[buffer.remaining()];
        buffer.duplicate().get(bytes);
        return bytes;
    }
}
