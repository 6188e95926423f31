import java.io.BufferedReader;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import kafka.common.ConsumerRebalanceFailedException;
import kafka.consumer.Blacklist;
import kafka.consumer.Consumer;
import kafka.consumer.ConsumerConfig;
import kafka.consumer.KafkaStream;
import kafka.consumer.Whitelist;
import kafka.javaapi.consumer.ConsumerConnector;
import kafka.message.MessageAndMetadata;

/**
 * {@code Consume static TOPIC:STREAMS,... KEY=VALUE...} or
 * {@code Consume white_list|black_list REGEX:STREAMS KEY=VALUE...}
 *
 * <p>A member of a group. It prints {@code joined} after its first rebalance, and then a line of
 * {@code TOPIC PARTITION OFFSET KEY VALUE} for each record. It answers the command {@code commit}
 * with {@code committed}, {@code leave} with {@code left} and, after that, {@code join} with
 * {@code joined}. At the end of its input it leaves the group and ends.
 */
public final class Consume {
    private final ConsumerConnector connector;
    private final List<Thread> printers = new ArrayList<>();

    public static void main(String[] args) throws Exception {
        Peer.exitOnFailure();
        Consume member = new Consume(args);
        BufferedReader stdin = Peer.stdin();
        for (String command; (command = stdin.readLine()) != null; ) {
            switch (command) {
                case "commit" -> member.commit();
                case "leave" -> member.leave();
                case "join" -> member = new Consume(args);
                default -> throw new IllegalArgumentException(command);
            }
        }
        member.leave();
        System.exit(0);
    }

    private Consume(String[] args) {
        connector = Consumer.createJavaConsumerConnector(new ConsumerConfig(Peer.properties(args, 2)));
        try {
            for (KafkaStream<byte[], byte[]> stream : subscribe(connector, args[0], args[1])) {
                printers.add(new Thread(() -> stream.forEach(Consume::print)));
            }
        } catch (ConsumerRebalanceFailedException gaveUp) {
            // Kafka throws this from the first rebalance and logs it from later ones. Tests look in the log.
            gaveUp.printStackTrace();
        }
        System.out.println("joined");
        printers.forEach(Thread::start);
    }

    private void commit() {
        connector.commitOffsets();
        System.out.println("committed");
    }

    private void leave() throws InterruptedException {
        connector.shutdown();
        for (Thread printer : printers) {
            printer.join();
        }
        System.out.println("left");
    }

    private static List<KafkaStream<byte[], byte[]>> subscribe(
            ConsumerConnector connector, String pattern, String subscription) {
        if (pattern.equals("static")) {
            Map<String, Integer> topics = new HashMap<>();
            for (String entry : subscription.split(",")) {
                topics.put(name(entry), streams(entry));
            }
            return connector.createMessageStreams(topics).values().stream().flatMap(List::stream).toList();
        }
        String regex = name(subscription);
        return connector.createMessageStreamsByFilter(
                pattern.equals("white_list") ? new Whitelist(regex) : new Blacklist(regex), streams(subscription));
    }

    private static String name(String entry) {
        return entry.substring(0, entry.lastIndexOf(':'));
    }

    private static int streams(String entry) {
        return Integer.parseInt(entry.substring(entry.lastIndexOf(':') + 1));
    }

    private static void print(MessageAndMetadata<byte[], byte[]> record) {
        System.out.println(record.topic() + " " + record.partition() + " " + record.offset()
                + " " + Peer.encode(record.key()) + " " + Peer.encode(record.message()));
    }
}
