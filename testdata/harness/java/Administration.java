import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.AlterConfigOp;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.admin.FeatureUpdate;
import org.apache.kafka.clients.admin.ListConsumerGroupOffsetsOptions;
import org.apache.kafka.clients.admin.ListConsumerGroupOffsetsSpec;
import org.apache.kafka.clients.admin.NewPartitionReassignment;
import org.apache.kafka.clients.admin.NewPartitions;
import org.apache.kafka.clients.admin.RecordsToDelete;
import org.apache.kafka.clients.admin.ScramCredentialInfo;
import org.apache.kafka.clients.admin.ScramMechanism;
import org.apache.kafka.clients.admin.UpdateFeaturesOptions;
import org.apache.kafka.clients.admin.UserScramCredentialUpsertion;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.common.ElectionType;
import org.apache.kafka.common.Node;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.TopicPartitionInfo;
import org.apache.kafka.common.acl.AccessControlEntry;
import org.apache.kafka.common.acl.AclBinding;
import org.apache.kafka.common.acl.AclOperation;
import org.apache.kafka.common.acl.AclPermissionType;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.errors.RetriableException;
import org.apache.kafka.common.quota.ClientQuotaAlteration;
import org.apache.kafka.common.quota.ClientQuotaEntity;
import org.apache.kafka.common.quota.ClientQuotaFilter;
import org.apache.kafka.common.quota.ClientQuotaFilterComponent;
import org.apache.kafka.common.resource.PatternType;
import org.apache.kafka.common.resource.ResourcePattern;
import org.apache.kafka.common.resource.ResourceType;

/** Changes a cluster with the Java admin client. Brokers learn of a change late, so most steps read it back. */
final class Administration {
    private static final int NO_LEADER = -1;

    private final Admin admin;
    private final Fields command;
    private final Fields answer = new Fields();

    private Administration(Admin admin, Fields command) {
        this.admin = admin;
        this.command = command;
    }

    static Fields run(Fields command) throws Exception {
        Admin admin = Admin.create(Peer.settings(command.text()));
        try {
            return new Administration(admin, command).step(command.text());
        } finally {
            admin.close(Duration.ZERO);
        }
    }

    private Fields step(String step) throws Exception {
        switch (step) {
            case "group-offsets" -> groupOffsets();
            case "group-offset" -> groupOffset();
            case "delete-topic" -> admin.deleteTopics(List.of(command.text())).all().get();
            case "grow-topic" ->
                admin.createPartitions(Map.of(command.text(), NewPartitions.increaseTo(command.int32()))).all().get();
            case "configure-topic" -> configureTopic();
            case "delete-records" -> deleteRecords();
            case "move-leader" -> moveLeader();
            case "move-replicas" -> moveReplicas();
            case "elect-unclean" -> electUnclean();
            case "set-quota" -> setQuota(command.text(), command.text(), Double.valueOf(command.text()));
            case "remove-quota" -> setQuota(command.text(), command.text(), null);
            case "deny" -> deny();
            case "allow" -> allow();
            case "grant" -> grant();
            case "add-scram-user" -> addScramUser();
            case "set-feature" -> setFeature();
            default -> throw new IllegalArgumentException("unknown admin step " + step);
        }
        return answer;
    }

    private void groupOffsets() throws Exception {
        String group = command.text();
        answerWhenStable(group, admin.listConsumerGroupOffsets(group).partitionsToOffsetAndMetadata().get().keySet());
    }

    private void groupOffset() throws Exception {
        answerWhenStable(command.text(), Set.of(new TopicPartition(command.text(), command.int32())));
    }

    /** The admin client silently leaves out a partition whose offset is pending, so this asks until it has them all. */
    private void answerWhenStable(String group, Set<TopicPartition> partitions) throws Exception {
        var stable = new ListConsumerGroupOffsetsOptions().requireStable(true);
        var wanted = Map.of(group, new ListConsumerGroupOffsetsSpec().topicPartitions(partitions));
        Map<TopicPartition, OffsetAndMetadata> offsets = new HashMap<>();
        Peer.await(
            () -> {
                offsets.clear();
                offsets.putAll(admin.listConsumerGroupOffsets(wanted, stable).partitionsToOffsetAndMetadata().get());
                return offsets.keySet().containsAll(partitions);
            },
            () -> group + " still has offsets pending");
        offsets.forEach((partition, committed) -> {
            if (committed != null) {
                answer.add(partition.topic()).add(partition.partition()).add(committed.offset());
            }
        });
    }

    private void configureTopic() throws Exception {
        ConfigResource topic = new ConfigResource(ConfigResource.Type.TOPIC, command.text());
        ConfigEntry entry = new ConfigEntry(command.text(), command.text());
        AlterConfigOp change = new AlterConfigOp(entry, AlterConfigOp.OpType.SET);
        admin.incrementalAlterConfigs(Map.of(topic, List.of(change))).all().get();
        Peer.await(
            () -> entry.value().equals(
                admin.describeConfigs(List.of(topic)).all().get().get(topic).get(entry.name()).value()),
            () -> topic.name() + " does not show " + entry.name() + "=" + entry.value());
    }

    private void deleteRecords() throws Exception {
        TopicPartition partition = new TopicPartition(command.text(), command.int32());
        admin.deleteRecords(Map.of(partition, RecordsToDelete.beforeOffset(command.int64()))).all().get();
    }

    /** Only the first replica can be elected on request, so the replicas are put in another order first. */
    private void moveLeader() throws Exception {
        TopicPartition partition = new TopicPartition(command.text(), command.int32());
        Integer node = command.int32();
        List<Integer> replicas = new ArrayList<>(describe(partition).replicas().stream().map(Node::id).toList());
        if (!replicas.remove(node)) {
            throw new IllegalArgumentException("node " + node + " has no replica of " + partition);
        }
        replicas.add(0, node);
        reassign(partition, replicas);
        Peer.await(
            () -> elect(ElectionType.PREFERRED, partition) == node,
            () -> "node " + node + " does not lead " + partition);
    }

    private void moveReplicas() throws Exception {
        TopicPartition partition = new TopicPartition(command.text(), command.int32());
        List<Integer> replicas = new ArrayList<>();
        for (int left = command.int32(); left > 0; left--) {
            replicas.add(command.int32());
        }
        reassign(partition, replicas);
    }

    private void reassign(TopicPartition partition, List<Integer> replicas) throws Exception {
        var target = Optional.of(new NewPartitionReassignment(replicas));
        admin.alterPartitionReassignments(Map.of(partition, target)).all().get();
    }

    private void electUnclean() throws Exception {
        TopicPartition partition = new TopicPartition(command.text(), command.int32());
        List<Integer> unwanted = List.of(NO_LEADER, command.int32());
        Peer.await(
            () -> !unwanted.contains(elect(ElectionType.UNCLEAN, partition)),
            () -> "no follower has become the leader of " + partition);
    }

    /** Asks for an election, and returns the partition's leader afterwards. */
    private int elect(ElectionType type, TopicPartition partition) throws Exception {
        try {
            // A refusal is in the result. It lasts for as long as the node is out of sync.
            admin.electLeaders(type, Set.of(partition)).partitions().get();
        } catch (ExecutionException failure) {
            if (!(failure.getCause() instanceof RetriableException)) {
                throw failure;
            }
        }
        Node leader = describe(partition).leader();
        return leader == null ? NO_LEADER : leader.id();
    }

    private TopicPartitionInfo describe(TopicPartition partition) throws Exception {
        var topics = admin.describeTopics(List.of(partition.topic())).allTopicNames().get();
        return topics.get(partition.topic()).partitions().get(partition.partition());
    }

    /** A null limit removes the quota. */
    private void setQuota(String clientId, String quota, Double limit) throws Exception {
        ClientQuotaEntity client = new ClientQuotaEntity(Map.of(ClientQuotaEntity.CLIENT_ID, clientId));
        var change = new ClientQuotaAlteration(client, List.of(new ClientQuotaAlteration.Op(quota, limit)));
        admin.alterClientQuotas(List.of(change)).all().get();
        var filter = ClientQuotaFilter.containsOnly(
            List.of(ClientQuotaFilterComponent.ofEntity(ClientQuotaEntity.CLIENT_ID, clientId)));
        Peer.await(
            () -> Objects.equals(
                limit, admin.describeClientQuotas(filter).entities().get().getOrDefault(client, Map.of()).get(quota)),
            () -> clientId + " does not show its " + quota);
    }

    private void deny() throws Exception {
        AclBinding denial = denial();
        // A resource is open to everyone only until its first ACL, so the other operations need a grant.
        AclBinding grant = new AclBinding(denial.pattern(), anonymous(AclOperation.ALL, AclPermissionType.ALLOW));
        for (AclBinding acl : List.of(grant, denial)) {
            admin.createAcls(List.of(acl)).all().get();
            Peer.await(() -> isInForce(acl), () -> acl + " is not in force");
        }
    }

    private void allow() throws Exception {
        AclBinding denial = denial();
        admin.deleteAcls(List.of(denial.toFilter())).all().get();
        Peer.await(() -> !isInForce(denial), () -> denial + " is still in force");
    }

    private void grant() throws Exception {
        ResourceType type = ResourceType.valueOf(command.text());
        String name = command.text();
        PatternType pattern = name.endsWith("*") ? PatternType.PREFIXED : PatternType.LITERAL;
        AclOperation operation = AclOperation.valueOf(command.text());
        var entry = new AccessControlEntry("User:" + command.text(), "*", operation, AclPermissionType.ALLOW);
        AclBinding acl = new AclBinding(new ResourcePattern(type, name.replace("*", ""), pattern), entry);
        admin.createAcls(List.of(acl)).all().get();
        Peer.await(() -> isInForce(acl), () -> acl + " is not in force");
    }

    private void addScramUser() throws Exception {
        String user = command.text();
        String password = command.text();
        // One request may change a user only once.
        for (ScramMechanism mechanism : List.of(ScramMechanism.SCRAM_SHA_256, ScramMechanism.SCRAM_SHA_512)) {
            var credential = new UserScramCredentialUpsertion(user, new ScramCredentialInfo(mechanism, 4096), password);
            admin.alterUserScramCredentials(List.of(credential)).all().get();
        }
        Peer.await(
            () -> {
                var described = admin.describeUserScramCredentials().all().get().get(user);
                return described != null && described.credentialInfos().size() == 2;
            },
            () -> user + " does not show both credentials");
    }

    private AclBinding denial() {
        var resource = new ResourcePattern(ResourceType.valueOf(command.text()), command.text(), PatternType.LITERAL);
        return new AclBinding(resource, anonymous(AclOperation.valueOf(command.text()), AclPermissionType.DENY));
    }

    private boolean isInForce(AclBinding acl) throws Exception {
        return !admin.describeAcls(acl.toFilter()).values().get().isEmpty();
    }

    private static AccessControlEntry anonymous(AclOperation operation, AclPermissionType permission) {
        return new AccessControlEntry("User:ANONYMOUS", "*", operation, permission);
    }

    private void setFeature() throws Exception {
        String feature = command.text();
        short level = command.int32().shortValue();
        var current = admin.describeFeatures().featureMetadata().get().finalizedFeatures().get(feature);
        boolean lower = level == 0 || current != null && level < current.maxVersionLevel();
        var direction = lower ? FeatureUpdate.UpgradeType.SAFE_DOWNGRADE : FeatureUpdate.UpgradeType.UPGRADE;
        admin.updateFeatures(Map.of(feature, new FeatureUpdate(level, direction)), new UpdateFeaturesOptions())
            .all()
            .get();
    }
}
