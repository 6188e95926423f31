import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Base64;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Random;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * Kafka 3.9's clients, which speak to every broker from 0.10.
 *
 * <p>Usage: Records BROKER FORMAT TOPIC (write CODEC... | read [GROUP] | open | join GROUP). FORMAT is the
 * broker's message format, 1 or 2. The last two say "ready", and end with their input.
 */
public final class Records {
    private static final long MONTH_MS = 30L * 24 * 3600 * 1000;

    private final Random random = new Random(1);
    private final String broker;
    private final boolean hasBatches;
    private final String topic;

    private Records(String[] arguments) {
        broker = arguments[0];
        hasBatches = arguments[1].equals("2");
        topic = arguments[2];
    }

    public static void main(String[] arguments) throws Exception {
        var peer = new Records(arguments);
        switch (arguments[3]) {
            case "write" -> peer.write(List.of(arguments).subList(4, arguments.length));
            case "read" -> peer.read(arguments.length > 4 ? Map.of("group.id", arguments[4]) : Map.of());
            case "open" -> peer.open();
            case "join" -> peer.join(arguments[4]);
            default -> throw new IllegalArgumentException(arguments[3]);
        }
    }

    /** Writes in each codec. Then two producers' transactions overlap, and the last is aborted. */
    private void write(List<String> codecs) throws Exception {
        for (String codec : codecs) {
            try (var producer = producer(Map.of("compression.type", codec))) {
                send(producer, 200, codec);
            }
        }
        if (!hasBatches) {
            return;
        }
        try (var first = transactional("first", "lz4"); var second = transactional("second", "none")) {
            for (int round = 0; round < 3; round++) {
                first.beginTransaction();
                second.beginTransaction();
                send(first, 10, "committed");
                send(second, 10, "ABORTED");
                send(first, 10, "committed");
                first.commitTransaction();
                send(second, 10, "ABORTED");
                second.abortTransaction();
                second.beginTransaction();
                send(second, 10, round < 2 ? "committed" : "ABORTED");
                if (round < 2) {
                    second.commitTransaction();
                } else {
                    second.abortTransaction();
                }
            }
        }
    }

    private void open() throws Exception {
        try (var producer = transactional("open", "none")) {
            producer.beginTransaction();
            send(producer, 4, "open");
            waitForTheEnd();
            producer.commitTransaction();
        }
    }

    /** Prints each record as Current.java does, from the offsets of any group in the settings. */
    private void read(Map<String, Object> settings) {
        var lines = new StringBuilder();
        try (var consumer = consumer(settings)) {
            var all = new ArrayList<TopicPartition>();
            consumer.partitionsFor(topic).forEach(p -> all.add(new TopicPartition(topic, p.partition())));
            consumer.assign(all);
            var ends = consumer.endOffsets(all);
            while (all.stream().anyMatch(p -> consumer.position(p) < ends.get(p))) {
                for (var record : consumer.poll(Duration.ofMillis(100))) {
                    lines.append(record.partition() + " " + record.offset() + " " + record.timestamp());
                    lines.append(" " + encode(record.key()) + " " + encode(record.value()));
                    record.headers().forEach(it -> lines.append(" " + it.key() + " " + encode(it.value())));
                    lines.append('\n');
                }
            }
        }
        System.out.print(lines);
    }

    /** Commits the first ten records that it gets, and stays in the group. */
    private void join(String group) throws Exception {
        try (var consumer = consumer(Map.of("group.id", group, "max.poll.records", 10))) {
            consumer.subscribe(List.of(topic));
            while (consumer.poll(Duration.ofMillis(100)).isEmpty()) {
                Thread.onSpinWait();
            }
            consumer.commitSync();
            waitForTheEnd();
        }
    }

    private static void waitForTheEnd() throws Exception {
        System.out.println("ready");
        System.in.readAllBytes();
    }

    /** The times are about a month old, and out of order. */
    private void send(KafkaProducer<byte[], byte[]> producer, int count, String text) throws Exception {
        int partitions = producer.partitionsFor(topic).size();
        var sent = new ArrayList<java.util.concurrent.Future<?>>();
        for (int index = 0; index < count; index++) {
            long time = System.currentTimeMillis() - MONTH_MS + random.nextInt(100_000);
            var record = new ProducerRecord<>(topic, index % partitions, time, field(text), field(text));
            for (int left = hasBatches ? random.nextInt(4) : 0; left > 0; left--) {
                record.headers().add(List.of("a", "\u00e9", "kafka08.offset").get(random.nextInt(3)), field("7"));
            }
            sent.add(producer.send(record));
        }
        producer.flush();
        for (var outcome : sent) {
            outcome.get();
        }
    }

    private byte[] field(String text) {
        return switch (random.nextInt(8)) {
            case 0 -> null;
            case 1 -> new byte[0];
            case 2 -> new byte[] {-1, 0, (byte) random.nextInt()};
            default -> text.repeat(1 + random.nextInt(9)).getBytes(StandardCharsets.UTF_8);
        };
    }

    private KafkaProducer<byte[], byte[]> transactional(String id, String codec) {
        var producer = producer(Map.of("transactional.id", topic + id, "compression.type", codec));
        producer.initTransactions();
        return producer;
    }

    private KafkaProducer<byte[], byte[]> producer(Map<String, Object> more) {
        var settings = new HashMap<>(more);
        settings.putAll(Map.of(
                "bootstrap.servers", broker, "enable.idempotence", hasBatches, "linger.ms", 1000, "batch.size", 1000));
        return new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer());
    }

    private KafkaConsumer<byte[], byte[]> consumer(Map<String, Object> more) {
        var settings = new HashMap<>(more);
        settings.putAll(Map.of(
                "bootstrap.servers", broker,
                "isolation.level", hasBatches ? "read_committed" : "read_uncommitted",
                "auto.offset.reset", "earliest",
                "enable.auto.commit", false,
                "fetch.max.wait.ms", 50));
        return new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer());
    }

    private static String encode(byte[] bytes) {
        return bytes == null ? "-" : Base64.getEncoder().encodeToString(bytes);
    }
}
