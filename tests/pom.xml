<?xml version="1.0" encoding="UTF-8"?>
<!-- The servers and JVM clients of the real-server tests. fetch-kafka.sh reads this. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>kafka08</groupId>
  <artifactId>test-servers</artifactId>
  <version>1</version>
  <packaging>pom</packaging>

  <properties>
    <kafka.version>0.8.2.2</kafka.version>
    <scala.version>2.11</scala.version>
  </properties>

  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>kafka_${scala.version}</artifactId>
      <version>${kafka.version}</version>
      <!-- The log4j of the oldest releases asks for jars that were never published. -->
      <exclusions>
        <exclusion><groupId>com.sun.jdmk</groupId><artifactId>jmxtools</artifactId></exclusion>
        <exclusion><groupId>com.sun.jmx</groupId><artifactId>jmxri</artifactId></exclusion>
        <exclusion><groupId>javax.jms</groupId><artifactId>jms</artifactId></exclusion>
      </exclusions>
    </dependency>
  </dependencies>

  <profiles>
    <!-- Later releases bring no logger, and the harness reads the servers' logs. -->
    <profile>
      <id>scala-2.13</id>
      <activation>
        <property><name>scala.version</name><value>2.13</value></property>
      </activation>
      <dependencies>
        <dependency>
          <groupId>org.slf4j</groupId>
          <artifactId>slf4j-reload4j</artifactId>
          <version>1.7.36</version>
        </dependency>
      </dependencies>
    </profile>
    <!-- LocalTieredStorage is only in the jar of Kafka's tests. -->
    <profile>
      <id>tiered-storage</id>
      <activation>
        <property><name>kafka.version</name><value>3.9.2</value></property>
      </activation>
      <dependencies>
        <dependency>
          <groupId>org.apache.kafka</groupId>
          <artifactId>kafka-storage</artifactId>
          <version>${kafka.version}</version>
          <classifier>test</classifier>
        </dependency>
      </dependencies>
    </profile>
  </profiles>

  <build>
    <plugins>
      <plugin>
        <artifactId>maven-dependency-plugin</artifactId>
        <version>2.8</version>
      </plugin>
    </plugins>
  </build>
</project>
