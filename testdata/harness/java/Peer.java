import java.io.BufferedInputStream;
import java.io.BufferedOutputStream;
import java.io.DataInputStream;
import java.io.DataOutputStream;
import java.io.FileDescriptor;
import java.io.FileOutputStream;
import java.io.IOException;
import java.time.Duration;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.TimeoutException;
import java.util.function.Supplier;

/**
 * Kafka's own client, driven over standard input and output until the input ends.
 *
 * <p>A command is an id and its {@link Fields}, of which the first is its name. Commands run concurrently.
 * An answer is the id, whether the command succeeded, and its fields or the text of its failure.
 */
public final class Peer {
    static final Duration PATIENCE = Duration.ofSeconds(60);

    private static final DataOutputStream ANSWERS =
        new DataOutputStream(new BufferedOutputStream(new FileOutputStream(FileDescriptor.out)));

    private Peer() {}

    public static void main(String[] args) {
        System.setOut(System.err);
        ExecutorService workers = Executors.newCachedThreadPool();
        try (DataInputStream commands = new DataInputStream(new BufferedInputStream(System.in))) {
            while (true) {
                int id = commands.readInt();
                Fields command = Fields.readFrom(commands);
                workers.execute(() -> serve(id, command));
            }
        } catch (IOException endOfInput) {
            Runtime.getRuntime().halt(0);
        }
    }

    /** The settings that every client here starts from. */
    static Map<String, Object> settings(String bootstrap) {
        Map<String, Object> settings = new HashMap<>();
        settings.put("bootstrap.servers", bootstrap);
        settings.put("enable.metrics.push", false);
        settings.put("metric.reporters", "");
        settings.put("retry.backoff.ms", 20);
        settings.put("retry.backoff.max.ms", 200);
        return settings;
    }

    static void await(Callable<Boolean> condition, Supplier<String> complaint) throws Exception {
        long deadline = System.nanoTime() + PATIENCE.toNanos();
        while (!condition.call()) {
            if (System.nanoTime() - deadline > 0) {
                throw new TimeoutException("after " + PATIENCE.toSeconds() + " s, " + complaint.get());
            }
            Thread.sleep(10);
        }
    }

    private static void serve(int id, Fields command) {
        try {
            answer(id, true, run(command));
        } catch (Throwable failure) {
            answer(id, false, new Fields().add(describe(failure)));
        }
    }

    private static Fields run(Fields command) throws Exception {
        String name = command.text();
        return switch (name) {
            case "read" -> Reading.read(command);
            case "write" -> Writing.write(command);
            case "producer" -> Writing.drive(command);
            case "member" -> Member.drive(command);
            case "admin" -> Administration.run(command);
            default -> throw new IllegalArgumentException("unknown command " + name);
        };
    }

    private static String describe(Throwable failure) {
        Throwable cause = failure.getCause();
        if (cause == null) {
            return failure.toString();
        }
        return failure instanceof ExecutionException ? describe(cause) : failure + ", caused by " + describe(cause);
    }

    private static synchronized void answer(int id, boolean succeeded, Fields fields) {
        try {
            ANSWERS.writeInt(id);
            ANSWERS.writeBoolean(succeeded);
            fields.writeTo(ANSWERS);
            ANSWERS.flush();
        } catch (IOException nobodyListens) {
            Runtime.getRuntime().halt(0);
        }
    }
}
