import java.io.IOException;
import java.io.OutputStream;
import java.io.PrintStream;
import java.lang.reflect.InvocationTargetException;
import java.util.Arrays;

/**
 * Runs a server until standard input ends, which it does when the process that started us is gone.
 *
 * <p>Usage: {@code Launcher MAIN_CLASS PROPERTIES [STORAGE_TOOL_ARGUMENT...]}. Kafka is reached by
 * reflection, so that one build serves every version.
 */
public final class Launcher {
    private Launcher() {}

    public static void main(String[] args) {
        System.setOut(System.err);
        Thread watcher = new Thread(Launcher::haltAtEndOfInput, "end-of-input");
        watcher.setDaemon(true);
        watcher.start();
        try {
            if (args.length > 2) {
                format(Arrays.copyOfRange(args, 2, args.length));
            }
            Class.forName(args[0]).getMethod("main", String[].class).invoke(null, (Object) new String[] {args[1]});
        } catch (InvocationTargetException e) {
            fail(e.getCause());
        } catch (ReflectiveOperationException | IllegalStateException e) {
            fail(e);
        }
    }

    /** Formats the log directory here, which saves starting a second JVM. */
    private static void format(String[] args) throws ReflectiveOperationException {
        Object status = Class.forName("kafka.tools.StorageTool")
            .getMethod("execute", String[].class, PrintStream.class)
            .invoke(null, args, System.err);
        if (!status.equals(0)) {
            throw new IllegalStateException("the storage tool ended with status " + status);
        }
    }

    private static void haltAtEndOfInput() {
        try {
            System.in.transferTo(OutputStream.nullOutputStream());
        } catch (IOException e) {
            fail(e);
        }
        Runtime.getRuntime().halt(0);
    }

    private static void fail(Throwable cause) {
        cause.printStackTrace();
        Runtime.getRuntime().halt(1);
    }
}
