import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Base64;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.AlterConfigOp;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.admin.RecordsToDelete;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.TopicPartitionInfo;
import org.apache.kafka.common.acl.AccessControlEntry;
import org.apache.kafka.common.acl.AclBinding;
import org.apache.kafka.common.acl.AclOperation;
import org.apache.kafka.common.acl.AclPermissionType;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.errors.UnknownTopicOrPartitionException;
import org.apache.kafka.common.header.Header;
import org.apache.kafka.common.quota.ClientQuotaAlteration;
import org.apache.kafka.common.quota.ClientQuotaEntity;
import org.apache.kafka.common.resource.PatternType;
import org.apache.kafka.common.resource.ResourcePattern;
import org.apache.kafka.common.resource.ResourceType;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.kafka.common.utils.Utils;

/**
 * Kafka 4's own clients. It reads one command from each line of its input, and answers with any
 * number of lines and then "done". The argument is the list of brokers.
 */
public final class Current {
    private static final String NULL = "-";
    private static final Duration POLL = Duration.ofMillis(100);

    private final String brokers;
    private final Admin admin;
    private final Map<String, KafkaConsumer<byte[], byte[]>> members = new HashMap<>();
    private final StringBuilder answer = new StringBuilder();
    private KafkaProducer<byte[], byte[]> producer;

    private Current(String brokers) {
        this.brokers = brokers;
        this.admin = Admin.create(Map.<String, Object>of("bootstrap.servers", brokers));
    }

    public static void main(String[] arguments) {
        try {
            Current peer = new Current(arguments[0]);
            var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
            for (String line = input.readLine(); line != null; line = input.readLine()) {
                peer.obey(line.split(" ", -1));
                System.out.println(peer.answer.append("done"));
                peer.answer.setLength(0);
            }
            System.exit(0);
        } catch (Exception error) {
            error.printStackTrace();
            System.exit(1);
        }
    }

    private void obey(String[] words) throws Exception {
        String name = words.length > 1 ? words[1] : "";
        var topic = new ConfigResource(ConfigResource.Type.TOPIC, name);
        switch (words[0]) {
            case "brokers" -> say(admin.describeCluster().nodes().get().size());
            case "connect" -> connect(name);
            case "topics" -> admin.listTopics().names().get().forEach(this::say);
            case "create" -> {
                var wanted = new NewTopic(name, Integer.parseInt(words[2]), Short.parseShort(words[3]));
                admin.createTopics(List.of(wanted.configs(pairs(words, 4)))).all().get();
            }
            case "delete" -> admin.deleteTopics(List.of(name)).all().get();
            case "leaders" -> partitions(name).forEach(p -> say(p.leader() == null ? -1 : p.leader().id()));
            case "config" -> admin.describeConfigs(List.of(topic)).all().get().get(topic).entries()
                    .forEach(entry -> say(entry.name() + "=" + entry.value()));
            case "set-config" -> {
                var change = new AlterConfigOp(new ConfigEntry(words[2], words[3]), AlterConfigOp.OpType.SET);
                admin.incrementalAlterConfigs(Map.of(topic, List.of(change))).all().get();
            }
            case "delete-records" -> {
                var partition = new TopicPartition(name, Integer.parseInt(words[2]));
                var before = RecordsToDelete.beforeOffset(Long.parseLong(words[3]));
                admin.deleteRecords(Map.of(partition, before)).all().get();
            }
            case "producers" -> {
                var partition = new TopicPartition(name, Integer.parseInt(words[2]));
                say(admin.describeProducers(List.of(partition)).all().get().get(partition).activeProducers().size());
            }
            case "allow" -> {
                var resource = new ResourcePattern(ResourceType.fromString(words[3]), words[4], PatternType.LITERAL);
                var operation = AclOperation.fromString(words[2]);
                var entry = new AccessControlEntry("User:" + name, "*", operation, AclPermissionType.ALLOW);
                admin.createAcls(List.of(new AclBinding(resource, entry))).all().get();
            }
            case "offsets" -> admin.listConsumerGroupOffsets(name).partitionsToOffsetAndMetadata().get()
                    .forEach((p, stored) -> say(p.topic() + " " + p.partition() + " " + stored.offset()));
            case "metadata" -> admin.listConsumerGroupOffsets(name).partitionsToOffsetAndMetadata().get()
                    .values().forEach(stored -> say(stored.metadata()));
            case "quota" -> {
                var client = new ClientQuotaEntity(Map.of(ClientQuotaEntity.CLIENT_ID, name));
                var limit = new ClientQuotaAlteration.Op(words[2], Double.valueOf(words[3]));
                admin.alterClientQuotas(List.of(new ClientQuotaAlteration(client, List.of(limit)))).all().get();
            }
            case "send" -> send(words);
            case "read" -> read(name);
            case "join" -> join(name, words[2], words[3]);
            case "read-as" -> {
                readToEnd(members.get(name));
                members.get(name).commitSync();
            }
            case "leave" -> members.remove(name).close();
            default -> throw new IllegalArgumentException(words[0]);
        }
    }

    /** Says nothing if a client with the properties in this file reaches the cluster. */
    private void connect(String file) throws Exception {
        var settings = Utils.loadProps(file);
        String tokenUrl = settings.getProperty("sasl.oauthbearer.token.endpoint.url", "");
        System.setProperty("org.apache.kafka.sasl.oauthbearer.allowed.urls", tokenUrl);
        try (Admin client = Admin.create(settings)) {
            client.describeCluster().nodes().get();
        } catch (ExecutionException | KafkaException error) {
            for (Throwable cause = error; cause != null; cause = cause.getCause()) {
                say(cause);
            }
        }
    }

    /** No partitions if there is no such topic. */
    private List<TopicPartitionInfo> partitions(String topic) throws Exception {
        try {
            return admin.describeTopics(List.of(topic)).allTopicNames().get().get(topic).partitions();
        } catch (ExecutionException error) {
            if (error.getCause() instanceof UnknownTopicOrPartitionException) {
                return List.of();
            }
            throw error;
        }
    }

    /** send TOPIC PARTITION KEY VALUE [HEADER=TEXT]... */
    private void send(String[] words) throws Exception {
        if (producer == null) {
            var settings = Map.<String, Object>of("bootstrap.servers", brokers, "linger.ms", 0);
            producer = new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer());
        }
        var record = new ProducerRecord<>(words[1], Integer.valueOf(words[2]), decode(words[3]), decode(words[4]));
        pairs(words, 5).forEach((key, text) -> record.headers().add(key, text.getBytes(StandardCharsets.UTF_8)));
        producer.send(record).get();
    }

    private void read(String topic) throws Exception {
        List<TopicPartition> all = new ArrayList<>();
        partitions(topic).forEach(p -> all.add(new TopicPartition(topic, p.partition())));
        try (var consumer = consumer(new HashMap<>())) {
            consumer.assign(all);
            readToEnd(consumer);
        }
    }

    /** Returns once the member has its partitions, of which it has read nothing. */
    private void join(String group, String topic, String protocol) {
        var member = consumer(new HashMap<>(Map.of("group.id", group, "group.protocol", protocol)));
        member.subscribe(List.of(topic));
        while (member.assignment().isEmpty()) {
            var early = member.poll(POLL);
            early.partitions().forEach(p -> member.seek(p, early.records(p).get(0).offset()));
        }
        members.put(group, member);
    }

    private KafkaConsumer<byte[], byte[]> consumer(Map<String, Object> settings) {
        settings.putAll(Map.of(
                "bootstrap.servers", brokers,
                "auto.offset.reset", "earliest",
                "isolation.level", "read_committed",
                "enable.auto.commit", false,
                "allow.auto.create.topics", false,
                "fetch.max.wait.ms", 50));
        return new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer());
    }

    private void readToEnd(KafkaConsumer<byte[], byte[]> consumer) {
        var ends = consumer.endOffsets(consumer.assignment());
        while (ends.keySet().stream().anyMatch(p -> consumer.position(p) < ends.get(p))) {
            for (ConsumerRecord<byte[], byte[]> record : consumer.poll(POLL)) {
                answer.append(record.partition()).append(' ').append(record.offset()).append(' ')
                        .append(record.timestamp()).append(' ').append(encode(record.key())).append(' ')
                        .append(encode(record.value()));
                for (Header header : record.headers()) {
                    answer.append(' ').append(header.key()).append(' ').append(encode(header.value()));
                }
                answer.append('\n');
            }
        }
    }

    private void say(Object line) {
        answer.append(line).append('\n');
    }

    private static Map<String, String> pairs(String[] words, int first) {
        Map<String, String> pairs = new HashMap<>();
        Arrays.stream(words).skip(first).map(word -> word.split("=", 2)).forEach(p -> pairs.put(p[0], p[1]));
        return pairs;
    }

    private static String encode(byte[] bytes) {
        return bytes == null ? NULL : Base64.getEncoder().encodeToString(bytes);
    }

    private static byte[] decode(String field) {
        return field.equals(NULL) ? null : Base64.getDecoder().decode(field);
    }
}
