//! What DuckDB and pyarrow make of our files, and we of theirs.

use std::fs;

use serde_json::{Value, json};

use super::foreign::records_in;
use super::support::*;
use crate::harness::{Cluster, Version, newer, run};
use crate::program::support::{ended, ended_with_input, on_brokers};

#[test]
#[ignore = "needs real servers, DuckDB and pyarrow"]
fn the_layout_and_the_hashes_are_those_of_the_manual() {
    run(async || {
        let scene = Scene::new(Cluster::real().await, 2).await;
        fill(&scene, 2, 0..50).await;
        ended(receive(&scene, &format!("-e --out out {PARQUET}"))).await.text();
        let file = parquet_files(&scene.path("out")).remove(0);
        let footer = ended(judge(&scene, &["footer", file.to_str().unwrap()])).await.text();
        let layout = json!({
            "fields": [
                ["partition", "int32", false], ["offset", "int64", false],
                ["key", "binary", true], ["payload", "binary", true],
            ],
            "metadata": {"kafka08.version": "1", "kafka08.topic": scene.topic},
            "codecs": ["SNAPPY"],
            "ranges": [[0, 1], [0, 49], null, null],
        });
        assert_eq!(serde_json::from_str::<Value>(&footer).unwrap(), layout);

        ended(scene.verify("out --write-manifest proof.json")).await.text();
        let manifest = fs::read(scene.path("proof.json")).unwrap();
        let partitions = &serde_json::from_slice::<Value>(&manifest).unwrap()["partitions"];
        let ours = [0, 1].map(|index| partitions[index]["sha256"].as_str().unwrap());
        assert_eq!(ended(judge(&scene, &["hashes", "out"])).await.lines(), ours);
    });
}

#[test]
#[ignore = "needs real servers, DuckDB and pyarrow"]
fn a_manifest_holds_for_files_that_others_rewrote_until_they_change_a_value() {
    run(async || {
        let cluster = Cluster::real().await;
        let (scene, other) = (Scene::new(cluster, 1).await, Scene::new(cluster, 1).await);
        fill(&scene, 1, 0..50).await;
        fill(&other, 1, 0..50).await;
        ended(receive(&scene, &format!("-e --out out {PARQUET} -t {}", other.topic))).await.text();
        let prove = format!("out -t {} --write-manifest proof.json", other.topic);
        ended(scene.verify(&prove)).await.text();
        let check = async |place: &str| {
            ended(in_folder(&scene, &format!("verify {place} --manifest proof.json"))).await
        };

        ended(judge(&scene, &["rewrite", "out", "by-pyarrow"])).await.text();
        let conversions = [manual_sql(1, "out"), manual_sql(2, "out")].concat();
        ended(judge(&scene, &["execute", &conversions])).await.text();
        for place in ["by-pyarrow", "merged.parquet", "all.jsonl"] {
            check(place).await.assert(0, "match the manifest: 100 records");
        }

        let file = parquet_files(&scene.path("out")).remove(0);
        ended(judge(&scene, &["change", file.to_str().unwrap(), "17"])).await.text();
        assert_finding(&check("out").await, "difference at offset 17:");
        assert_finding(&ended(scene.verify("out --contents")).await, "difference at offset 17:");
    });
}

#[test]
#[ignore = "needs real servers, DuckDB and pyarrow"]
fn times_and_headers_reach_duckdb_and_pyarrow_and_come_back_in_every_form() {
    run(async || {
        // The records' times are years old.
        let builder = newer::builder().set("log.retention.ms", "-1");
        let servers = Version::new("3.9.2").scope(builder.start()).await;
        let scene = Scene::new(servers.cluster(), 2).await;
        let (mut lines, mut expected) = (String::new(), Vec::new());
        for (partition, offset) in (0..2).flat_map(|it| (0..400).map(move |offset| (it, offset))) {
            let ts = 1_700_000_000_123_i64 + offset as i64;
            let (headers, pairs) = [
                (json!([]), json!([])),
                (json!(["a", "1"]), json!([["a", b"1"]])),
                (json!(["é", null, "é", ""]), json!([["é", null], ["é", []]])),
            ][offset % 3]
                .clone();
            let key = (offset % 5 > 0).then(|| "k".repeat(offset % 7));
            let payload = (offset % 11 > 0).then(|| format!("{}{offset}", "v".repeat(offset % 90)));
            let line = json!({
                "partition": partition, "ts": ts, "headers": headers, "key": key, "payload": payload,
            });
            lines += &format!("{line}\n");
            expected.push(json!([partition, offset, ts, "create", pairs]).to_string());
        }
        let produce = on_brokers(scene.cluster, &format!("produce -J -t {}", scene.topic));
        ended_with_input(produce, lines.as_bytes()).await.text();
        ended(receive(&scene, &format!("-e --out out {PARQUET}"))).await.text();
        let judged = ended(judge(&scene, &["extras", "out"])).await.lines();
        assert_same(&judged, &[expected.clone(), expected].concat());
        let file = parquet_files(&scene.path("out")).remove(0);
        let footer = ended(judge(&scene, &["footer", file.to_str().unwrap()])).await.text();
        let footer = serde_json::from_str::<Value>(&footer).unwrap();
        let headers = "list<element: struct<key: string not null, value: binary> not null>";
        let added = json!([
            ["timestamp", "timestamp[ms, tz=UTC]", true],
            ["timestamp_type", "string", true],
            ["headers", headers, false],
        ]);
        assert_eq!(footer["fields"].as_array().unwrap()[4..], added.as_array().unwrap()[..]);
        assert_eq!(footer["metadata"]["kafka08.version"], "2");

        ended(script(&scene, "forms.py", &["out", "forms"])).await.text();
        let conversions = [manual_sql(1, "out"), manual_sql(3, "out")].concat();
        ended(judge(&scene, &["execute", &conversions])).await.text();
        let forms = |name| fs::read_dir(scene.path(name)).unwrap().map(|it| it.unwrap().path());
        let converted = ["merged.parquet", "all.jsonl"].map(|name| scene.path(name));
        let same = Vec::from_iter(forms("forms/same").chain(converted));
        assert_eq!((same.len(), forms("forms/refused").count()), (39, 8));
        let originals = records_in(&scene.path("out")).unwrap();
        for form in same {
            assert!(records_in(&form).unwrap() == originals, "{}", form.display());
        }
        for form in forms("forms/refused") {
            let error = records_in(&form).map(drop).unwrap_err();
            let (_, problem) = error.split_once(": ").unwrap();
            assert!(problem.contains(form.file_name().unwrap().to_str().unwrap()), "{error}");
        }
        ended(scene.verify("forms/same/shuffled --no-contents")).await.assert(0, "800 records");
        ended(scene.verify("forms/same/dealt --write-manifest proof.json")).await.text();
        let check = in_folder(&scene, "verify out --manifest proof.json");
        ended(check).await.assert(0, "match the manifest: 800 records");
    });
}
