#!/usr/bin/env bash
# fetch-kafka.sh [VERSION]
#
# Gets Kafka, by default 0.8.2.2, and its ZooKeeper with Maven, once, and prints their class path.
# For 0.8.2.2, a class path in KAFKA08_KAFKA_CLASSPATH is printed in its place.
set -euo pipefail

version=${1:-0.8.2.2}
if [[ $version == 0.8.2.2 && -n ${KAFKA08_KAFKA_CLASSPATH:-} ]]; then
  echo "$KAFKA08_KAFKA_CLASSPATH"
  exit
fi

case $version in
  0.8.[01]*) scala=2.10 ;;
  0.* | 1.*) scala=2.11 ;;
  *) scala=2.13 ;;
esac

root=$(cd "$(dirname "$0")/.." && pwd)
jars=$root/target/kafka-$version

if [[ ! -d $jars ]]; then
  if ! command -v mvn >/dev/null; then
    echo "$0: mvn not found: install Maven, or set KAFKA08_KAFKA_CLASSPATH" >&2
    exit 1
  fi
  # The folder gets its name last, so a broken download is never taken for a whole one.
  rm -rf "$jars.part"
  mvn --batch-mode --quiet --file "$root/tests/pom.xml" \
    -Dkafka.version="$version" -Dscala.version="$scala" \
    dependency:copy-dependencies -DoutputDirectory="$jars.part" >&2
  mv "$jars.part" "$jars"
fi

echo "$jars/*"
