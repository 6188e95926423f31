//! `s3://` as the place of the files.

use std::fs;
use std::process::Command;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;

use super::support::*;
use crate::harness::s3::{self, Fault, Gateway, S3};
use crate::harness::{Cluster, Process, Signal, run, wait_until};
use crate::program::support::{Ended, ended, kafka08};
use crate::status::{get, metrics_address};

const OUT: &str = "--out s3://lake/kafka --wal state";

/// Has `command` reach `server` through `gateway`.
pub(super) fn through(server: &S3, gateway: &Gateway, mut command: Command) -> Command {
    server.admit(&mut command).env("AWS_ENDPOINT_URL", gateway.endpoint());
    command
}

#[test]
fn without_credentials_or_a_log_nothing_is_contacted() {
    run(async || {
        let cluster = Cluster::sandbox(1);
        let scene = Scene::new(&cluster, 1).await;
        // It stands for the store and for the instance's metadata, and has no server behind it.
        let gateway = Gateway::start(([127, 0, 0, 1], 1).into()).await;
        for (mut command, notice) in [
            (receive(&scene, OUT), "needs credentials"),
            (scene.verify("s3://lake/kafka"), "needs credentials"),
            (receive(&scene, "--out s3://lake/kafka"), "--wal"),
            (receive(&scene, "--out s3://lake/kafka --no-wal"), "--wal"),
            (receive(&scene, "--out s3:// --wal state"), "expected s3://BUCKET/PREFIX"),
        ] {
            s3::isolate(&mut command, &gateway.endpoint()).env_remove("AWS_EC2_METADATA_DISABLED");
            ended(command).await.assert(2, notice);
        }
        assert_eq!(gateway.requests(), 0);
        assert_eq!(fs::read_dir(scene.path("")).unwrap().count(), 0);
    });
}

#[test]
#[ignore = "needs real servers and MinIO"]
fn over_https_a_wrong_bucket_key_or_certificate_is_an_error_before_the_group_is_joined() {
    run(async || {
        let (scene, server) =
            (Scene::new(Cluster::real().await, 1).await, S3::start_with_tls().await);
        let certificate = |name| format!("{}/fixtures/tls/{name}", env!("CARGO_MANIFEST_DIR"));
        let drain = async |out: &str, variables: &[(&str, &str)]| {
            let mut command = receive(&scene, &format!("-e --wal state --out {out}"));
            server.admit(&mut command).env("SSL_CERT_FILE", certificate("ca.pem"));
            ended(command.envs(variables.iter().copied())).await
        };
        fill(&scene, 1, 0..10).await;
        drain("s3://other/kafka", &[]).await.assert(1, "NoSuchBucket");
        drain("s3://lake", &[("AWS_ACCESS_KEY_ID", "who")]).await.assert(1, "InvalidAccessKeyId");
        let wrong = drain("s3://lake", &[("AWS_SECRET_ACCESS_KEY", "hunter2")]).await;
        wrong.assert(1, "SignatureDoesNotMatch");
        assert!(!wrong.stderr.contains("hunter2"));
        let untrusted = [("SSL_CERT_FILE", &*certificate("other-ca.pem"))];
        drain("s3://lake", &untrusted).await.assert(1, "certificate");
        assert_eq!(scene.cluster.znodes().get(&format!("/consumers/{}", scene.group)).await, None);
        drain("s3://lake", &[]).await.assert(0, "wrote 10 records");
    });
}

#[test]
#[ignore = "needs real servers and MinIO"]
fn both_formats_get_through_a_store_that_misbehaves_and_are_read_back() {
    run(async || {
        let (scene, server) = (Scene::new(Cluster::real().await, 2).await, S3::start().await);
        let gateway = Gateway::start(server.address()).await;
        let run = async |command| ended(through(&server, &gateway, command)).await;
        // A prefix is text, whatever it would mean in a URL.
        let place = "s3://lake/a%20b+c/é#?=&";
        for (offsets, flags, faults) in [
            (0..20, PARQUET, [Fault::Refuse(503, "SlowDown"), Fault::LoseReply]),
            (20..40, "--compress gzip", [Fault::Refuse(500, "InternalError"), Fault::CutUpload]),
            (40..60, "--roll 24h", [Fault::Refuse(429, "TooManyRequests"), Fault::LoseReply]),
        ] {
            fill(&scene, 2, offsets).await;
            gateway.inject(faults);
            run(receive(&scene, &format!("-e --out {place} --wal state {flags}"))).await.text();
            assert!(gateway.has_applied_all_faults());
        }
        gateway.ignore_conditions(true);
        let careless = run(receive(&scene, &format!("-e --out {place} --wal state"))).await;
        careless.assert(1, "ignores If-None-Match");
        gateway.ignore_conditions(false);
        run(scene.verify(place)).await.assert(0, "no write-ahead log was given");
        gateway.inject([Fault::CutDownload]);
        let proof = "s3://lake/proof.json";
        let proved = run(scene.verify(&format!("{place} state --write-manifest {proof}"))).await;
        proved.assert(0, "complete: 120 records");
        assert!(gateway.has_applied_all_faults() && !proved.text().contains("repeat at"));
        let check = |place| in_folder(&scene, &format!("verify {place} --manifest {proof}"));
        run(check(place)).await.assert(0, "match the manifest: 120 records");
        run(check("s3://lake/a")).await.assert(1, "no object under this prefix");

        let (copy, brokers) = (Scene::new(scene.cluster, 2).await, scene.cluster.brokers());
        run(in_folder(&scene, &format!("produce -J -b {brokers} -t {} {place}", copy.topic)))
            .await
            .text();
        ended(receive(&copy, "-e --out out")).await.text();
        assert_same(&read_back(&copy.path("out")), &expected(&[&copy.topic], 2, 0..60));
    });
}

#[test]
#[ignore = "needs real servers, MinIO and pyarrow"]
fn an_object_is_never_replaced_and_the_log_holds_the_records_through_an_outage() {
    run(async || {
        let (scene, mut server) = (Scene::new(Cluster::real().await, 1).await, S3::start().await);
        let gateway = Gateway::start(server.address()).await;
        let flags = format!("{OUT} --roll 50ms --metrics 127.0.0.1:0");
        let mut member = Process::spawn(&mut through(&server, &gateway, receive(&scene, &flags)));
        let address = metrics_address(&member).await;
        let is_healthy = || get(&address, "/health").starts_with("HTTP/1.1 200");
        wait_until("it is healthy", async || is_healthy()).await;

        server.kill();
        fill(&scene, 1, 0..1).await;
        wait_until("it is not healthy", async || !is_healthy()).await;
        server.restart().await;
        wait_until("it has written", async || gateway.stored() == 1 && is_healthy()).await;

        gateway.inject([Fault::WithholdReply]);
        fill(&scene, 1, 1..2).await;
        wait_until("the object is stored", async || gateway.has_applied_all_faults()).await;
        member.signal(Signal::Term);
        Ended::of(&mut member).await.assert(1, "log");
        let log = || kafka08_receiver::log::check(scene.path("state")).unwrap();
        assert_eq!(log().records, 1);

        // Another writer takes the batch's name, before and then after the member has looked.
        let mut receiver =
            scene.plain().write_ahead_log(scene.path("state")).start().await.unwrap();
        let batch = crate::receiver::support::take(&mut receiver, 1).await.pop().unwrap();
        let url = format!("s3://lake/kafka/batch-{}.jsonl", batch.id());
        receiver.stop().await.unwrap();
        ended(server.admit(&mut judge(&scene, &["upload", &url, "other"]))).await.text();
        let drain = || through(&server, &gateway, receive(&scene, &format!("-e {OUT}")));
        ended(drain()).await.assert(1, "holds something else");
        gateway.inject([Fault::Hide]);
        ended(drain()).await.assert(1, "an object is never replaced");
        assert_eq!(
            ended(server.admit(&mut judge(&scene, &["download", &url]))).await.text(),
            "other"
        );
        assert_eq!(log().records, 1);
    });
}

#[test]
#[ignore = "needs MinIO"]
fn a_truncation_is_reconciled_in_a_bucket_and_the_manifest_covers_both_histories() {
    run(async || {
        let (cluster, server) = (Cluster::sandbox(1), S3::start().await);
        let scene = Scene::new(&cluster, 1).await;
        let run = async |mut command: Command| ended(server.admit(&mut command)).await;
        let drain = || receive(&scene, &format!("-e {OUT} {PARQUET}"));
        let reconcile = |paths| {
            let (zookeeper, Scene { group, topic, .. }) = (cluster.zookeeper(), &scene);
            in_folder(
                &scene,
                &format!("reconcile {paths} --zookeeper {zookeeper} -G {group} -t {topic}"),
            )
        };
        fill(&scene, 1, 0..20).await;
        run(drain()).await.text();
        cluster.as_sandbox().drop_offsets_from(&scene.topic, 0, 10).unwrap();
        scene.write(0, 10..25).await;
        run(drain()).await.assert(1, "kafka08 reconcile");
        run(reconcile("s3://lake/kafka")).await.assert(1, "the folder of the receiver's log");
        run(reconcile("s3://lake/kafka state")).await.assert(0, "s3://lake/kafka/superseded-");
        run(drain()).await.assert(0, "wrote 15 records");
        let proved = run(scene.verify("s3://lake/kafka state --write-manifest proof.json")).await;
        proved.assert(0, "also keep 10 records");

        let check = |place| in_folder(&scene, &format!("verify {place} --manifest proof.json"));
        run(check("s3://lake/kafka")).await.assert(0, "match the manifest: 25 records");
        let only_current = Scene::of(&cluster, scene.topic.clone());
        let out = scene.path("current");
        run(receive(&only_current, &format!("-e --out {}", out.display()))).await.text();
        assert_finding(&run(check("current")).await, "the superseded records are not those");
    });
}

#[test]
#[ignore = "needs MinIO and pyarrow"]
fn uploads_have_a_checksum_and_the_encryption_that_a_policy_demands() {
    run(async || {
        let (cluster, server) = (Cluster::sandbox(1), S3::start().await);
        let scene = Scene::new(&cluster, 1).await;
        let ask =
            async |words: &[&str]| ended(server.admit(&mut judge(&scene, words))).await.lines();
        let keys = ask(&["strict_keys"]).await;
        let drain = async |place: &str, variables: &[(&str, &str)]| {
            let mut command = receive(&scene, &format!("-e --wal state --out {place}"));
            let names = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"];
            server.admit(&mut command).envs(names.iter().zip(&keys));
            ended(command.envs(variables.iter().copied())).await
        };
        drain("s3://lake/plain", &[]).await.assert(1, "AccessDenied");
        let [aes, kms] = ["AES256", "aws:kms"].map(|kind| ("AWS_SERVER_SIDE_ENCRYPTION", kind));
        drain("s3://lake/other", &[kms, ("AWS_SSE_KMS_KEY_ID", "other")]).await.assert(1, "key");
        let cases: [(&[_], _); 3] = [
            (&[aes], "AES256 True"),
            (&[kms, ("AWS_SSE_KMS_KEY_ID", s3::BUCKET)], "aws:kms True"),
            (&[aes, ("AWS_REQUEST_CHECKSUM_CALCULATION", "when_required")], "AES256 False"),
        ];
        for (offset, (variables, protection)) in (0..).zip(cases) {
            let place = format!("s3://lake/kafka/{offset}");
            fill(&scene, 1, offset..offset + 1).await;
            drain(&place, variables).await.assert(0, "wrote 1 record");
            assert_eq!(ask(&["protection", &place]).await, [protection]);
        }
        // `object_store` does not take this key, so it shows that our own request is signed rightly.
        ask(&["upload", "s3://lake/kafka/a\tb é+/NOTES.txt", "no record"]).await;
        let verified = ended(server.admit(&mut scene.verify("s3://lake/kafka state"))).await;
        verified.assert(0, "complete: 3 records");
    });
}

#[test]
#[ignore = "needs MinIO"]
fn objects_under_a_customers_key_are_read_only_with_it() {
    run(async || {
        let (cluster, server) = (Cluster::sandbox(1), S3::start_with_tls().await);
        let scene = Scene::new(&cluster, 1).await;
        let run = async |mut command: Command, letter: &str| {
            let authority = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/tls/ca.pem");
            server.admit(&mut command).env("SSL_CERT_FILE", authority);
            command.env("AWS_SERVER_SIDE_ENCRYPTION", "sse-c");
            ended(command.env("AWS_SSE_CUSTOMER_KEY_BASE64", letter.repeat(43) + "=")).await
        };
        fill(&scene, 1, 0..3).await;
        run(receive(&scene, &format!("-e {OUT}")), "A").await.text();
        run(scene.verify("s3://lake/kafka state"), "A").await.assert(0, "complete: 3 records");
        run(scene.verify("s3://lake/kafka state"), "E").await.assert(1, "S3 answered");
    });
}

/// Serves the bucket `lake` with keys that Amazon allows and MinIO does not.
async fn serve_objects(listener: TcpListener, objects: Vec<(&str, Vec<u8>)>) {
    let listed = objects.iter().map(|(key, contents)| {
        format!("<Contents><Key>{key}</Key><Size>{}</Size></Contents>", contents.len())
    });
    let listing = format!("<ListBucketResult>{}</ListBucketResult>", String::from_iter(listed));
    while let Ok((client, _)) = listener.accept().await {
        let (mut client, mut head) = (BufReader::new(client), String::new());
        while !head.ends_with("\r\n\r\n") && client.read_line(&mut head).await.unwrap() > 0 {}
        let object = objects.iter().find(|(key, _)| head.starts_with(&format!("GET /lake/{key} ")));
        let body = object.map_or(listing.as_bytes(), |(_, contents)| contents);
        let head =
            format!("HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: {}", body.len());
        client.write_all(&[head.as_bytes(), b"\r\n\r\n", body].concat()).await.unwrap();
    }
}

#[test]
fn a_key_with_an_empty_folder_is_judged_like_any_other() {
    run(async || {
        let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/lake-v1");
        let records = fs::read(&parquet_files(fixture.as_ref())[0]).unwrap();
        for (key, code, notice) in [
            ("kafka/a//NOTES.txt", 0, "match the manifest: 32 records"),
            ("kafka/_temporary/0/part-0.parquet", 0, "not committed"),
            ("kafka/a//b.csv", 1, "s3://lake/kafka/a//b.csv: it may hold records"),
            ("kafka/../b.jsonl", 1, "s3://lake/kafka/../b.jsonl: its key has"),
        ] {
            let objects = vec![
                ("kafka//", Vec::new()),
                ("kafka//table.parquet/", Vec::new()),
                ("kafka//table.parquet/part-0", records.clone()),
                ("kafka/a_$folder$", Vec::new()),
                (key, b"text".to_vec()),
            ];
            let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            let endpoint = format!("http://{}", listener.local_addr().unwrap());
            let server = tokio::spawn(serve_objects(listener, objects));
            let mut verify = kafka08("verify s3://lake/kafka --manifest manifest.json");
            let keys = [("AWS_ACCESS_KEY_ID", "id"), ("AWS_SECRET_ACCESS_KEY", "secret")];
            s3::isolate(&mut verify, &endpoint).envs(keys).current_dir(fixture);
            ended(verify).await.assert(code, notice);
            server.abort();
        }
    });
}
