#!/usr/bin/env bash
# Gets Kafka 0.8.2.2 and ZooKeeper with Maven, once, and prints their class path.
# A class path in KAFKA08_KAFKA_CLASSPATH is printed in its place.
set -euo pipefail

if [[ -n ${KAFKA08_KAFKA_CLASSPATH:-} ]]; then
  echo "$KAFKA08_KAFKA_CLASSPATH"
  exit
fi

root=$(cd "$(dirname "$0")/.." && pwd)
jars=$root/target/kafka-0.8.2.2

if [[ ! -d $jars ]]; then
  if ! command -v mvn >/dev/null; then
    echo "$0: mvn not found: install Maven, or set KAFKA08_KAFKA_CLASSPATH" >&2
    exit 1
  fi
  # The folder gets its name last, so a broken download is never taken for a whole one.
  rm -rf "$jars.part"
  mvn --batch-mode --quiet --file "$root/tests/pom.xml" \
    dependency:copy-dependencies -DoutputDirectory="$jars.part" >&2
  mv "$jars.part" "$jars"
fi

echo "$jars/*"
