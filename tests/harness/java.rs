//! Finding Kafka's jars and starting JVMs on them.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use tokio::sync::OnceCell;

use super::watchdog::Scratch;
use super::{Process, Version};

/// Trades peak speed for a quick start and little memory.
pub(super) const QUICK_START: &[&str] =
    &["-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"];
/// The heap and collector of Kafka's own start script, with the optimising compiler.
pub(super) const FULL_SPEED: &[&str] = &["-Xms1g", "-Xmx1g", "-XX:+UseG1GC"];

/// A JVM that runs `class` from the jars of `kafka` or from `folder`, and writes only to `folder`.
pub(super) fn java(kafka: &Version, flags: &[&str], folder: &Path, class: &str) -> Command {
    let mut java = Command::new(program(kafka));
    java.current_dir(folder)
        .args(flags)
        .args(["-XX:-UsePerfData", "-Djava.net.preferIPv4Stack=true"])
        .arg(format!("-Djava.io.tmpdir={}", folder.display()))
        .arg(format!("-Dlog4j.configuration=file:{}", sources().join("log4j.properties").display()))
        .args(["-cp", &format!("{}:{}", folder.display(), class_path(kafka)), class]);
    java
}

/// A JVM that runs a class of `tests/jvm`, which the first call compiles, or one of Kafka's tools.
pub(super) async fn peer(class: &str) -> Command {
    peer_with(QUICK_START, class).await
}

/// A class of `tests/jvm`, on the JVM that gives it the most throughput.
pub async fn at_full_speed(class: &str) -> Command {
    peer_with(&["-Xmx1g", "-Xmn256m", "-XX:+UseParallelGC"], class).await
}

/// A JVM that compiles and runs `file`, a path below `tests/jvm`, with the clients of `kafka`.
pub(super) fn newer_peer(kafka: &Version, folder: &Path, file: &str) -> Command {
    java(kafka, QUICK_START, folder, &sources().join(file).display().to_string())
}

async fn peer_with(flags: &[&str], class: &str) -> Command {
    static CLASSES: OnceCell<Scratch> = OnceCell::const_new();
    java(&Version::home(), flags, CLASSES.get_or_init(compile_peers).await.path(), class)
}

async fn compile_peers() -> Scratch {
    let classes = Scratch::create();
    let mut javac = Command::new("javac");
    javac
        .args(["-Xlint:all", "-Werror", "-cp", &class_path(&Version::home()), "-d"])
        .arg(classes.path());
    Process::stdout_of(javac.args(java_files(&sources())), b"").await;
    classes
}

pub(super) fn java_files(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).expect("a folder of Java sources");
    let paths = entries.map(|entry| entry.expect("an entry of that folder").path());
    paths.filter(|path| path.extension().is_some_and(|extension| extension == "java")).collect()
}

/// A current JVM cannot load the snappy library of Kafka before 0.8.2, and lacks classes that 0.10
/// and 0.11 need.
fn program(kafka: &Version) -> PathBuf {
    if !(kafka.is_before("0.8.2") || (!kafka.is_before("0.10") && kafka.is_before("1.0"))) {
        return "java".into();
    }
    java_8(&format!("Kafka {kafka}"))
}

pub(super) fn java_8(needed_by: &str) -> PathBuf {
    let given = env::var_os("KAFKA08_JAVA_8").map(PathBuf::from);
    let program = given.unwrap_or_else(|| workspace().join("target/java-8/bin/java"));
    assert!(program.is_file(), "{needed_by} needs Java 8: set KAFKA08_JAVA_8 to its `java`");
    program
}

/// The class path that `tests/fetch-kafka.sh` prints.
fn class_path(kafka: &Version) -> String {
    let given = env::var("KAFKA08_KAFKA_CLASSPATH").unwrap_or_default();
    if *kafka == Version::home() && !given.is_empty() {
        return given;
    }
    let jars = workspace().join(format!("target/kafka-{kafka}"));
    assert!(jars.is_dir(), "this test needs Kafka's jars: run tests/fetch-kafka.sh {kafka}");
    format!("{}/*", jars.display())
}

pub(super) fn sources() -> PathBuf {
    workspace().join("tests/jvm")
}

pub(super) fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("`tests` is inside the workspace")
}
