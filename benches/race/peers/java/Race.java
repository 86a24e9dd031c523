import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.locks.LockSupport;
import java.util.stream.IntStream;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.kafka.common.serialization.ByteBufferDeserializer;

/** Kafka's own client in the race. */
final class Race {
    private final Job job;
    private final String topic;
    private final Properties settings = new Properties();

    private Race(Job job) {
        this.job = job;
        topic = job.text("topic");
        settings.put("bootstrap.servers", job.text("bootstrap"));
        settings.put("retry.backoff.ms", 1);
        settings.put("enable.metrics.push", false);
        // The system sizes the socket buffers.
        settings.put("send.buffer.bytes", -1);
        settings.put("receive.buffer.bytes", -1);
        settings.put("isolation.level", "read_committed");
        settings.put("max.poll.records", 10_000);
        if (!job.text("ca").isEmpty()) {
            settings.put("security.protocol", "SSL");
            settings.put("ssl.truststore.type", "PEM");
            settings.put("ssl.truststore.location", job.text("ca"));
        }
    }

    public static void main(String[] arguments) throws Exception {
        Race race = new Race(new Job(arguments));
        if (race.job.is("consume")) {
            race.consume();
        } else {
            race.produce();
        }
    }

    private void produce() throws Exception {
        settings.put("transactional.id", topic);
        settings.put("compression.type", job.text("codec"));
        settings.put("linger.ms", job.number("linger_ms"));
        settings.put("batch.size", batchBytes());
        int size = job.number("per_transaction");
        ExecutorService threads = Executors.newCachedThreadPool();
        try (var producer = new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer())) {
            producer.initTransactions();
            job.run((records, tally) -> {
                if (job.number("per_millisecond") > 0) {
                    pace(producer, records, tally);
                } else if (!job.text("input").isEmpty()) {
                    copy(producer, records, tally);
                } else {
                    for (int first = 0; first < records; first += size) {
                        long begun = System.nanoTime();
                        transact(producer, threads, first, size);
                        tally.committed(size, begun);
                    }
                }
            });
        } finally {
            threads.shutdown();
        }
    }

    private void pace(KafkaProducer<byte[], byte[]> producer, int records, Job.Tally tally) {
        int perMillisecond = job.number("per_millisecond");
        long start = System.nanoTime();
        producer.beginTransaction();
        for (int index = 0; index < records; index++) {
            LockSupport.parkNanos(start + index / perMillisecond * 1_000_000L - System.nanoTime());
            long sent = System.nanoTime();
            var record = new ProducerRecord<>(topic, job.key(index), job.value(index));
            producer.send(record, (stored, error) -> tally.committed(error == null ? 1 : 0, sent));
        }
        producer.commitTransaction();
    }

    private void copy(KafkaProducer<byte[], byte[]> producer, int records, Job.Tally tally) {
        settings.put("group.id", topic + "-" + System.nanoTime());
        settings.put("auto.offset.reset", "earliest");
        settings.put("enable.auto.commit", false);
        var consumer = new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer());
        consumer.subscribe(List.of(job.text("input")));
        while (tally.records < records) {
            Map<TopicPartition, OffsetAndMetadata> offsets = new HashMap<>();
            producer.beginTransaction();
            for (long begun = System.nanoTime(); tally.records < records && System.nanoTime() - begun < 100_000_000L; ) {
                var polled = consumer.poll(Duration.ofMillis(100));
                polled.forEach(record -> producer.send(new ProducerRecord<>(topic, record.key(), record.value())));
                offsets.putAll(polled.nextOffsets());
                tally.records += polled.count();
            }
            producer.sendOffsetsToTransaction(offsets, consumer.groupMetadata());
            producer.commitTransaction();
        }
        // Closing is not part of the job.
        new Thread(consumer::close).start();
    }

    /** Each batch takes its full size out of the 32 MiB buffer at once, so every partition must have room for two. */
    private int batchBytes() {
        return Math.min(Job.BATCH_BYTES, (32 << 20) / 2 / job.number("partitions"));
    }

    private void transact(KafkaProducer<byte[], byte[]> producer, ExecutorService threads, int first, int size)
            throws Exception {
        int tasks = job.number("tasks");
        List<Callable<Void>> writers = IntStream.range(0, tasks)
                .mapToObj(task -> writer(producer, first + size * task / tasks, first + size * (task + 1) / tasks))
                .toList();
        producer.beginTransaction();
        if (tasks == 1) {
            writers.get(0).call();
        } else {
            for (Future<Void> writer : threads.invokeAll(writers)) {
                writer.get();
            }
        }
        producer.commitTransaction();
    }

    private Callable<Void> writer(KafkaProducer<byte[], byte[]> producer, int first, int end) {
        boolean awaited = job.is("awaited");
        return () -> {
            List<Future<RecordMetadata>> deliveries = new ArrayList<>(awaited ? end - first : 0);
            for (int index = first; index < end; index++) {
                var delivery = producer.send(new ProducerRecord<>(topic, job.key(index), job.value(index)));
                if (awaited) {
                    deliveries.add(delivery);
                }
            }
            for (Future<RecordMetadata> delivery : deliveries) {
                delivery.get();
            }
            return null;
        };
    }

    /** Closing a consumer waits for its last fetch and is not part of the job, so it comes last. */
    private void consume() throws Exception {
        var partitions = IntStream.range(0, job.number("partitions")).mapToObj(p -> new TopicPartition(topic, p)).toList();
        List<KafkaConsumer<ByteBuffer, ByteBuffer>> consumers = new ArrayList<>();
        job.run((records, tally) -> {
            var consumer = new KafkaConsumer<>(settings, new ByteBufferDeserializer(), new ByteBufferDeserializer());
            consumers.add(consumer);
            consumer.assign(partitions);
            partitions.forEach(partition -> consumer.seek(partition, 0));
            while (tally.records < records) {
                for (ConsumerRecord<ByteBuffer, ByteBuffer> record : consumer.poll(Duration.ofSeconds(1))) {
                    tally.touch(record.value());
                }
            }
        });
        consumers.forEach(KafkaConsumer::close);
    }
}
