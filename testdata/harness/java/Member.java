import java.time.Duration;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.Queue;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.FutureTask;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/** A Java consumer that stays in a group, and polls on a thread of its own until it is closed. */
final class Member implements ConsumerRebalanceListener {
    private static final Map<String, Member> MEMBERS = new ConcurrentHashMap<>();

    private final Set<Integer> owned = ConcurrentHashMap.newKeySet();
    private final Queue<byte[]> values = new ConcurrentLinkedQueue<>();
    private final FutureTask<Void> polling;
    private volatile boolean closing;

    private Member(Map<String, Object> settings, String topic) {
        polling = new FutureTask<>(() -> poll(settings, topic), null);
    }

    static Fields drive(Fields command) throws Exception {
        String handle = command.text();
        String step = command.text();
        Fields answer = new Fields();
        switch (step) {
            case "join" -> {
                Map<String, Object> settings = Peer.settings(command.text());
                settings.put("auto.offset.reset", "earliest");
                settings.put("fetch.max.wait.ms", 50);
                String topic = command.text();
                settings.putAll(command.pairs());
                Member member = new Member(settings, topic);
                MEMBERS.put(handle, member);
                new Thread(member.polling).start();
            }
            case "owned" -> alive(handle).owned.forEach(answer::add);
            case "values" -> alive(handle).values.forEach(answer::addBytes);
            case "close" -> {
                Member member = MEMBERS.get(handle);
                member.closing = true;
                member.polling.get();
            }
            default -> throw new IllegalArgumentException("unknown step " + step);
        }
        return answer;
    }

    /** Throws whatever has ended the member's polling. */
    private static Member alive(String handle) throws Exception {
        Member member = MEMBERS.get(handle);
        if (member.polling.isDone()) {
            member.polling.get();
        }
        return member;
    }

    private void poll(Map<String, Object> settings, String topic) {
        ByteArrayDeserializer bytes = new ByteArrayDeserializer();
        try (Consumer<byte[], byte[]> consumer = new KafkaConsumer<>(settings, bytes, bytes)) {
            consumer.subscribe(List.of(topic), this);
            while (!closing) {
                consumer.poll(Duration.ofMillis(50)).forEach(record -> values.add(record.value()));
            }
        }
    }

    @Override
    public void onPartitionsAssigned(Collection<TopicPartition> partitions) {
        partitions.forEach(partition -> owned.add(partition.partition()));
    }

    @Override
    public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
        partitions.forEach(partition -> owned.remove(partition.partition()));
    }
}
