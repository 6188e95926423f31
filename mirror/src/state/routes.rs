//! Finding the target's name for a topic of the source. An origin is also a route: its key has the one
//! name, and its value the other.

use std::collections::BTreeSet;

use tokio::time::Instant;

use super::{Creation, Fact, STATE_TOPIC, StateTopic};
use crate::CopyError;

impl StateTopic {
    /// Routes `topic` to the name that is stored, or else to the one that is `asked` for, or else to
    /// its own. `source` is its cluster and, unless it was deleted, its incarnation; a load knows
    /// neither. Returns whether an origin has settled the name.
    pub(crate) async fn find_route(
        &self,
        topic: &str,
        source: Option<(Creation, Option<Creation>)>,
        asked: Option<String>,
    ) -> Result<bool, CopyError> {
        let mut entries = Vec::new();
        let log = self.log_since(Instant::now()).await?;
        for name in log.routes.get(topic).into_iter().flatten() {
            let readable =
                log.topics[name].iter().filter_map(|(_, at, it)| Some((*at, it.clone().ok()?)));
            let routes =
                readable.filter(|(_, it)| matches!(it.fact, Fact::Origin(_) | Fact::Route { .. }));
            entries.extend(routes.map(|(offset, entry)| (offset, name.clone(), entry)));
        }
        drop(log);
        entries.sort_by_key(|(offset, ..)| *offset);

        // The names of the topics that may be its copy, and the last name that its cluster gave it.
        let (mut possible, mut earlier) = (BTreeSet::new(), None);
        for (_, name, entry) in entries {
            let state = self.read_named(&name).await?;
            let is_current = state.id() == Some(entry.topic_id);
            match (entry.fact, source) {
                (Fact::Origin(origin), _) if origin.topic != topic => {}
                (Fact::Origin(origin), _)
                    if is_current && state.origin.as_ref() != Some(&origin) => {}
                (Fact::Origin(origin), Some((cluster, incarnation)))
                    if origin.cluster == cluster =>
                {
                    if is_current && incarnation == Some(origin.incarnation) {
                        self.routed.route(topic, &name);
                        return match asked.filter(|asked| *asked != name) {
                            Some(asked) => Err(CopyError::Rerouted {
                                topic: topic.to_owned(),
                                stored: name,
                                asked,
                            }),
                            None => Ok(true),
                        };
                    }
                    earlier = Some(name);
                }
                (Fact::Origin(_), None) if is_current => drop(possible.insert(name)),
                (Fact::Route { topic: from }, _)
                    if from == topic && is_current && state.origin.is_none() =>
                {
                    possible.insert(name);
                }
                _ => {}
            }
        }
        if asked.is_none() && earlier.is_none() && !possible.is_empty() {
            let own = self.read_named(topic).await?;
            possible
                .extend((own.topic.is_some() && own.origin.is_none()).then(|| topic.to_owned()));
            if possible.len() > 1 {
                return Err(CopyError::SeveralRoutes {
                    topic: topic.to_owned(),
                    names: Vec::from_iter(possible),
                });
            }
        }
        let name = asked.or(earlier).or(possible.pop_first()).unwrap_or_else(|| topic.to_owned());
        if name == STATE_TOPIC {
            return Err(CopyError::StateTopic);
        }
        self.routed.route(topic, &name);
        Ok(false)
    }
}
