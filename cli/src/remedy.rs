//! The program's flags and commands for the remedies of the library's errors.

use std::fmt::Display;

use kafka08::client::Remedy;

/// The error's `message`, followed by the flag or the command that carries out its `remedy`.
pub(crate) fn with_remedy(message: impl Display, remedy: Option<Remedy>) -> String {
    match remedy.and_then(flag_or_command) {
        Some(words) => format!("{message} ({words})"),
        None => message.to_string(),
    }
}

fn flag_or_command(remedy: Remedy) -> Option<String> {
    let quoted = |text: &str| shlex::try_quote(text).map(String::from).ok();
    // A name that begins with a dash is taken for a flag unless it follows `--`.
    let group_command = |command: &str, group: &str, flags: &str| {
        Some(match group.starts_with('-') {
            true => format!("`kafka08 group {command} {flags} -- {}`", quoted(group)?),
            false => format!("`kafka08 group {command} {} {flags}`", quoted(group)?),
        })
    };
    Some(match remedy {
        Remedy::UseAsZooKeeper => "--zookeeper".into(),
        Remedy::UseAsBroker => "-b".into(),
        Remedy::MapAddress => "--map-address".into(),
        Remedy::AcceptRepeats => "--on-repeat keep".into(),
        Remedy::DropTimestamps => "--timestamps now".into(),
        Remedy::DropHeaders => "--drop-headers".into(),
        Remedy::SkipGap => "--on-gap skip".into(),
        Remedy::SkipRejected => "--on-reject skip".into(),
        Remedy::AcceptRemoved => "--without-removed".into(),
        Remedy::ResetGroup => "`kafka08 group reset`".into(),
        Remedy::ResetTopic { group, topic } => {
            let flag = if topic.starts_with('-') { "-t=" } else { "-t " };
            group_command("reset", &group, &format!("{flag}{} --to beginning", quoted(&topic)?))?
        }
        Remedy::ResetNewGroup => "`kafka08 group reset --configured-store-only`".into(),
        Remedy::RewindGroup { group, zookeeper } => {
            group_command("rewind", &group, &format!("--zookeeper {}", quoted(&zookeeper)?))?
        }
        Remedy::RepairLog(dir) => format!("`kafka08 wal repair {}`", quoted(dir.to_str()?)?),
        Remedy::AdoptCopy(topic) => format!("run `kafka08 mirror` once with --adopt {topic}"),
        Remedy::ConfirmSameSource => "--same-source".into(),
        Remedy::KeepEverything(key) => format!("--topic-config {key}=-1"),
        Remedy::AcceptSettings(settings) => {
            let flags =
                settings.iter().map(|(key, value)| format!(" --topic-config {key}={value}"));
            // The flag holds for all topics of a command, so also for those that it creates.
            let mut advice = format!(
                "change that on the target, or accept it with{} in a command for this topic alone",
                String::from_iter(flags)
            );
            if settings.iter().any(|(key, _)| *key == "cleanup.policy") {
                advice +=
                    ". If the source's brokers compact by default, give `mirror` --source-defaults";
            }
            advice
        }
        Remedy::RewindSourceGroup => "`kafka08 group rewind`".into(),
        Remedy::MigrateWithGaps => {
            "let it read on the source what is still there; --on-gap skip moves it without the rest"
                .into()
        }
        Remedy::Rename(topic) => format!("--rename={}=NAME, or --prefix", quoted(&topic)?),
        Remedy::CutOver => "`kafka08 cutover`".into(),
        Remedy::CutBack => "`kafka08 cutback`".into(),
        Remedy::OverwriteCompacted => "--overwrite-compacted".into(),
        Remedy::ChooseStore => "--configured-store-only reads only ZooKeeper, and \
                                -X offsets.storage=kafka -X dual.commit.enabled=false only Kafka"
            .into(),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use std::io;
    use std::sync::Arc;

    use kafka08::{Cluster, TopicPartition, client, wal};

    use super::*;
    use crate::failure::Failure;

    #[test]
    fn the_program_names_flags_and_commands_that_the_library_does_not() {
        let damaged = wal::Error::Damaged {
            dir: "my out/.wal".into(),
            file: "my out/.wal/manifest".into(),
            offset: 0,
            damage: wal::Damage::Checksum,
        };
        let partition = TopicPartition::new("t", 0);
        let gap = client::Error::OffsetOutOfRange { partition, offset: 0, held: 5..9 };
        let (broker, cause) = ("a:1".parse().unwrap(), Arc::new(io::Error::other("no such host")));
        let chroot = Cluster::new("a:2181/kafka", Default::default()).unwrap_err();
        let cases: [(kafka08::Error, _); 4] = [
            (damaged.into(), "(`kafka08 wal repair 'my out/.wal'`)"),
            (gap.into(), "(--on-gap skip)"),
            (client::Error::Unresolved { broker, cause }.into(), "(--map-address)"),
            (chroot.into(), "(--zookeeper)"),
        ];
        for (error, advice) in cases {
            let message = error.to_string();
            assert!(!message.contains("--") && !message.contains("kafka08"), "{message}");
            assert_eq!(Failure::from(error).to_string(), format!("{message} {advice}"));
        }
    }

    #[test]
    fn a_command_can_be_pasted_whatever_the_names_in_it() {
        let rewind = |group: &str| {
            let zookeeper = "[::1]:2181/a b".to_owned();
            flag_or_command(Remedy::RewindGroup { group: group.into(), zookeeper }).unwrap()
        };
        assert_eq!(rewind("g"), "`kafka08 group rewind g --zookeeper '[::1]:2181/a b'`");
        assert_eq!(rewind("-g"), "`kafka08 group rewind --zookeeper '[::1]:2181/a b' -- -g`");
    }

    #[test]
    fn text_from_the_cluster_gets_no_advice() {
        let error = client::Error::unknown_topic("to go on, set on.gap=skip", [].into_iter());
        assert_eq!(Failure::from(error.clone()).to_string(), error.to_string());
    }
}
