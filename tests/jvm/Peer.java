import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.Base64;
import java.util.Properties;

/** What the peers share: how they read arguments and commands, and how they spell bytes. */
final class Peer {
    private static final String NULL = "-";

    private Peer() {}

    /** Makes any uncaught exception end the process, which Kafka's threads would keep alive. */
    static void exitOnFailure() {
        Thread.setDefaultUncaughtExceptionHandler((thread, failure) -> {
            failure.printStackTrace();
            Runtime.getRuntime().halt(1);
        });
    }

    /** Reads the KEY=VALUE arguments from {@code first} on. The last value of a key wins. */
    static Properties properties(String[] args, int first) {
        Properties properties = new Properties();
        for (int i = first; i < args.length; i++) {
            String[] pair = args[i].split("=", 2);
            properties.setProperty(pair[0], pair[1]);
        }
        return properties;
    }

    static BufferedReader stdin() {
        return new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    }

    static String encode(byte[] bytes) {
        return bytes == null ? NULL : Base64.getEncoder().encodeToString(bytes);
    }

    static byte[] decode(String field) {
        return field.equals(NULL) ? null : Base64.getDecoder().decode(field);
    }
}
