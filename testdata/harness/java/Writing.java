import java.io.IOException;
import java.io.UncheckedIOException;
import java.lang.reflect.Field;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Future;
import org.apache.kafka.clients.consumer.ConsumerGroupMetadata;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.Producer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.kafka.common.utils.Utils;

/** Writes with the Java producer, in one go or step by step in transactions. */
final class Writing {
    private static final Map<String, Writing> OPEN = new ConcurrentHashMap<>();

    private final String bootstrap;
    private final Producer<byte[], byte[]> producer;
    private final List<Future<RecordMetadata>> unflushed = new ArrayList<>();

    private Writing(Fields command) {
        bootstrap = command.text();
        Map<String, Object> settings = Peer.settings(bootstrap);
        // Batches are cut by a flush alone, so a test knows which records share one.
        settings.put("linger.ms", 10_000);
        settings.put("batch.size", 1_000_000);
        settings.put("max.request.size", 16 << 20);
        settings.put("buffer.memory", 128 << 20);
        settings.putAll(command.pairs());
        if (settings.remove("properties.file") instanceof String file) {
            try {
                settings.putAll(Utils.propsToStringMap(Utils.loadProps(file)));
            } catch (IOException unreadable) {
                throw new UncheckedIOException(unreadable);
            }
        }
        producer = new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer());
    }

    static Fields write(Fields command) throws Exception {
        Writing writing = new Writing(command);
        try {
            writing.send(command);
            return writing.flush();
        } finally {
            writing.close();
        }
    }

    static Fields drive(Fields command) throws Exception {
        String handle = command.text();
        String step = command.text();
        if (step.equals("open")) {
            OPEN.put(handle, new Writing(command));
            return new Fields();
        }
        return (step.equals("close") ? OPEN.remove(handle) : OPEN.get(handle)).step(step, command);
    }

    private synchronized Fields step(String step, Fields command) throws Exception {
        switch (step) {
            case "init" -> producer.initTransactions();
            case "begin" -> {
                unflushed.clear();
                producer.beginTransaction();
            }
            case "send" -> send(command);
            case "send-offset" -> sendOffset(command);
            case "commit" -> producer.commitTransaction();
            case "abort" -> producer.abortTransaction();
            case "close" -> close();
            case "flush" -> {
                return flush();
            }
            case "identity" -> {
                Object identity = field(field(producer, "transactionManager"), "producerIdAndEpoch");
                return new Fields().add(field(identity, "producerId")).add(field(identity, "epoch"));
            }
            default -> throw new IllegalArgumentException("unknown producer step " + step);
        }
        return new Fields();
    }

    private void send(Fields command) {
        String topic = command.text();
        while (command.hasMore()) {
            ProducerRecord<byte[], byte[]> record =
                new ProducerRecord<>(topic, command.int32(), command.int64(), command.bytes(), command.bytes());
            for (int left = command.int32(); left > 0; left--) {
                record.headers().add(command.text(), command.bytes());
            }
            unflushed.add(producer.send(record));
        }
    }

    private void sendOffset(Fields command) {
        ConsumerGroupMetadata group = outsider(command.text());
        TopicPartition partition = new TopicPartition(command.text(), command.int32());
        producer.sendOffsetsToTransaction(Map.of(partition, new OffsetAndMetadata(command.int64())), group);
    }

    /** The standing of a consumer that has not joined the group. */
    private ConsumerGroupMetadata outsider(String group) {
        Map<String, Object> settings = Peer.settings(bootstrap);
        settings.put("group.id", group);
        settings.put("enable.auto.commit", false);
        try (var consumer = new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer())) {
            return consumer.groupMetadata();
        }
    }

    private Fields flush() throws Exception {
        producer.flush();
        Fields answer = new Fields();
        for (Future<RecordMetadata> delivery : unflushed) {
            RecordMetadata stored = delivery.get();
            answer.add(stored.partition()).add(stored.offset());
        }
        unflushed.clear();
        return answer;
    }

    /** Given no time, the producer does not abort its open transaction. */
    private void close() {
        producer.close(Duration.ZERO);
    }

    private static Object field(Object owner, String name) throws ReflectiveOperationException {
        Field field = owner.getClass().getDeclaredField(name);
        field.setAccessible(true);
        return field.get(owner);
    }
}
