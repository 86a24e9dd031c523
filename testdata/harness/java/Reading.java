import java.time.Duration;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.CloseOptions;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.header.Header;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/** Reads whole topics with the Java consumer. */
final class Reading {
    private Reading() {}

    static Fields read(Fields command) throws Exception {
        String bootstrap = command.text();
        String topic = command.text();
        String isolation = command.text();
        boolean settle = Boolean.parseBoolean(command.text());

        Consumer<byte[], byte[]> consumer = consumer(bootstrap, isolation);
        try {
            List<TopicPartition> partitions =
                consumer.partitionsFor(topic).stream().map(p -> new TopicPartition(topic, p.partition())).toList();
            if (partitions.isEmpty()) {
                throw new IllegalArgumentException("topic " + topic + " does not exist");
            }
            if (settle) {
                awaitMarkers(consumer, highWatermarks(bootstrap, partitions));
            }
            return encode(readToEnd(consumer, partitions));
        } finally {
            close(consumer);
        }
    }

    private static Map<TopicPartition, Long> highWatermarks(String bootstrap, List<TopicPartition> partitions) {
        Consumer<byte[], byte[]> consumer = consumer(bootstrap, "read_uncommitted");
        try {
            return consumer.endOffsets(partitions);
        } finally {
            close(consumer);
        }
    }

    private static void awaitMarkers(Consumer<?, ?> committed, Map<TopicPartition, Long> marks) throws Exception {
        Peer.await(
            () -> committed.endOffsets(marks.keySet()).entrySet().stream()
                .allMatch(stable -> stable.getValue() >= marks.get(stable.getKey())),
            () -> "a transaction is still open: the last stable offsets are " + committed.endOffsets(marks.keySet())
                + " and the high watermarks " + marks);
    }

    private static List<ConsumerRecord<byte[], byte[]>> readToEnd(
            Consumer<byte[], byte[]> consumer, List<TopicPartition> partitions) throws Exception {
        Map<TopicPartition, Long> ends = consumer.endOffsets(partitions);
        consumer.assign(partitions);
        consumer.seekToBeginning(partitions);
        List<ConsumerRecord<byte[], byte[]>> records = new ArrayList<>();
        Peer.await(
            () -> {
                consumer.poll(Duration.ofMillis(20)).forEach(records::add);
                return partitions.stream().allMatch(partition -> consumer.position(partition) >= ends.get(partition));
            },
            () -> "the consumer has " + records.size() + " records and has not reached " + ends);
        records.removeIf(record -> record.offset() >= ends.get(new TopicPartition(record.topic(), record.partition())));
        records.sort(Comparator.comparingInt(ConsumerRecord::partition));
        return records;
    }

    private static Fields encode(List<ConsumerRecord<byte[], byte[]>> records) {
        Fields answer = new Fields();
        for (ConsumerRecord<byte[], byte[]> record : records) {
            answer.add(record.partition()).add(record.offset()).add(record.timestamp());
            answer.addBytes(record.key()).addBytes(record.value());
            Header[] headers = record.headers().toArray();
            answer.add(headers.length);
            for (Header header : headers) {
                answer.add(header.key()).addBytes(header.value());
            }
        }
        return answer;
    }

    private static Consumer<byte[], byte[]> consumer(String bootstrap, String isolation) {
        Map<String, Object> settings = Peer.settings(bootstrap);
        settings.put("isolation.level", isolation);
        settings.put("allow.auto.create.topics", false);
        settings.put("auto.offset.reset", "earliest");
        settings.put("fetch.max.wait.ms", 20);
        settings.put("max.poll.records", Integer.MAX_VALUE);
        return new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer());
    }

    private static void close(Consumer<?, ?> consumer) {
        consumer.close(CloseOptions.timeout(Duration.ZERO));
    }
}
