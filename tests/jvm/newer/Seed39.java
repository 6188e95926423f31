import java.util.ArrayList;
import java.util.Base64;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Random;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringSerializer;

/** Fills a Kafka 3.9 broker with compacted, transactional and zstd topics. Usage: Seed39 BROKER */
public class Seed39 {
  private static final String[] COMPACTED = {
    "cleanup.policy=compact", "segment.ms=1000", "min.cleanable.dirty.ratio=0.001"
  };

  public static void main(String[] args) throws Exception {
    String broker = args[0];
    try (Admin admin = Admin.create(Map.of("bootstrap.servers", broker))) {
      List<NewTopic> topics = new ArrayList<>();
      for (String name : List.of("cgzip", "cnone", "cbig", "cend")) topics.add(topic(name, COMPACTED));
      for (String name : List.of("txn", "txnmany", "aborted", "zstdbatch")) topics.add(topic(name));
      topics.add(topic("txnseg", "segment.ms=1000"));
      topics.add(topic("noconv", "message.downconversion.enable=false"));
      topics.add(topic("zstd", "compression.type=zstd"));
      admin.createTopics(topics).all().get();
    }
    try (var plain = producer(broker);
        var gzip = producer(broker, "compression.type=gzip");
        var snappy = producer(broker, "compression.type=snappy");
        var zstd = producer(broker, "compression.type=zstd");
        var transactional = producer(broker, "transactional.id=x")) {
      // Compaction removes offsets 2 and 3, from the end of the first batch.
      batch(gzip, "cgzip", "a", "b", "c", "d");
      batch(gzip, "cgzip", "c", "d", "e");
      batch(plain, "cnone", "a", "b", "c", "d");
      batch(plain, "cnone", "c", "d", "e");
      // The same, where the next batch is too large to come in the same fetch.
      batch(plain, "cend", "a", "b", "c", "d");
      batch(plain, "cend", "c", "d", "e".repeat(5000));
      batch(plain, "noconv", "a");
      batch(plain, "zstd", "a");
      batch(zstd, "zstdbatch", "a");

      // An ordinary changelog: 60,000 updates of 20,000 keys.
      Random random = new Random(1);
      for (int i = 0; i < 60000; i++) {
        byte[] value = new byte[100];
        random.nextBytes(value);
        String key = "k" + random.nextInt(20000);
        snappy.send(new ProducerRecord<>("cbig", 0, key, Base64.getEncoder().encodeToString(value)));
      }
      snappy.flush();

      transactional.initTransactions();
      transactional.beginTransaction();
      batch(transactional, "txn", "a", "b");
      batch(transactional, "txnseg", "a", "b");
      batch(transactional, "aborted", "ok1");
      transactional.commitTransaction();
      transactional.beginTransaction();
      batch(transactional, "aborted", "ABORTED");
      transactional.abortTransaction();
      for (int i = 0; i < 5; i++) {
        transactional.beginTransaction();
        batch(transactional, "txnmany", "a", "b", "c");
        transactional.commitTransaction();
      }

      // Once segment.ms has passed, the next batch starts a segment, and the cleaner takes the old one.
      Thread.sleep(2500);
      batch(plain, "aborted", "ok2");
      batch(plain, "txnseg", "c", "d");
      batch(gzip, "cgzip", "z");
      batch(plain, "cnone", "z");
      batch(plain, "cend", "z");
      batch(snappy, "cbig", "z");
    }
  }

  private static NewTopic topic(String name, String... settings) {
    return new NewTopic(name, 1, (short) 1).configs(parse(settings));
  }

  private static KafkaProducer<String, String> producer(String broker, String... settings) {
    Map<String, Object> config = new HashMap<>(parse(settings));
    config.put("bootstrap.servers", broker);
    config.put("linger.ms", "2000");
    return new KafkaProducer<>(config, new StringSerializer(), new StringSerializer());
  }

  private static void batch(KafkaProducer<String, String> producer, String topic, String... keys) {
    for (String key : keys) producer.send(new ProducerRecord<>(topic, 0, key, "v-" + key));
    producer.flush();
  }

  private static Map<String, String> parse(String... settings) {
    Map<String, String> parsed = new HashMap<>();
    for (String setting : settings) parsed.put(setting.split("=")[0], setting.split("=")[1]);
    return parsed;
  }
}
