//! A real S3 server, MinIO, on loopback and with keys of its own.

mod gateway;

use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

pub use gateway::{Fault, Gateway};

use super::server::{START_ATTEMPTS, free_address};
use super::watchdog::Scratch;
use super::{Process, wait_for};

/// The one bucket that a server has, and the name of its one key for encryption.
pub const BUCKET: &str = "lake";
const ACCESS_KEY: &str = "kafka08-tests";

/// A server, which is killed when this is dropped.
#[derive(Debug)]
pub struct S3 {
    address: SocketAddr,
    scheme: &'static str,
    secret: String,
    process: Option<Process>,
    folder: Scratch,
}

/// A program of the environment that `tests/fetch-lake-tools.sh` installs.
pub fn tool(name: &str) -> PathBuf {
    let installed = || Path::new(env!("CARGO_MANIFEST_DIR")).join("../target/lake-tools");
    let prefix = env::var_os("KAFKA08_LAKE_TOOLS").map_or_else(installed, PathBuf::from);
    let path = prefix.join("bin").join(name);
    assert!(path.exists(), "there is no {}; run tests/fetch-lake-tools.sh", path.display());
    path
}

/// Gives `command` no credentials, and `endpoint` as every address that an S3 client may contact,
/// so that neither the developer's own variables nor a client's defaults lead anywhere else.
pub fn isolate<'a>(command: &'a mut Command, endpoint: &str) -> &'a mut Command {
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy().to_uppercase();
        if text.starts_with("AWS_") || text.starts_with("KAFKA08_S3_") || text.ends_with("_PROXY") {
            command.env_remove(name);
        }
    }
    command
        .env("AWS_ENDPOINT_URL", endpoint)
        .env("AWS_EC2_METADATA_SERVICE_ENDPOINT", endpoint)
        .env("AWS_EC2_METADATA_DISABLED", "true")
        .env("AWS_REGION", "us-east-1")
}

impl S3 {
    pub async fn start() -> Self {
        Self::start_in(Scratch::create(), "http").await
    }

    /// Serves HTTPS, with the certificate that `tests/fixtures/tls/ca.pem` has signed.
    pub async fn start_with_tls() -> Self {
        let (folder, fixtures) = (Scratch::create(), Path::new(env!("CARGO_MANIFEST_DIR")));
        let pem = fs::read_to_string(fixtures.join("fixtures/tls/broker.pem")).expect("a fixture");
        let blocks = || pem.split_inclusive("-----END CERTIFICATE-----\n");
        let blocks = blocks().flat_map(|part| part.split_inclusive("-----END PRIVATE KEY-----\n"));
        let (key, chain): (Vec<_>, Vec<_>) =
            blocks.partition(|block| block.contains("PRIVATE KEY"));
        fs::create_dir(folder.path().join("certs")).expect("a folder");
        for (name, blocks) in [("certs/private.key", key), ("certs/public.crt", chain)] {
            fs::write(folder.path().join(name), blocks.concat()).expect("writing a certificate");
        }
        Self::start_in(folder, "https").await
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Gives `command` this server's endpoint and keys.
    pub fn admit<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        isolate(command, &format!("{}://{}", self.scheme, self.address))
            .env("AWS_ACCESS_KEY_ID", ACCESS_KEY)
            .env("AWS_SECRET_ACCESS_KEY", &self.secret)
    }

    pub fn kill(&mut self) {
        assert!(self.process.take().is_some(), "the S3 server is not running");
    }

    pub async fn restart(&mut self) {
        assert!(self.spawn().await, "the S3 server did not start again");
    }

    async fn start_in(folder: Scratch, scheme: &'static str) -> Self {
        // MinIO takes each folder that it finds for a bucket.
        fs::create_dir_all(folder.path().join("data").join(BUCKET)).expect("a folder");
        let secret = std::iter::repeat_with(fastrand::alphanumeric).take(32).collect();
        let mut server = Self { address: free_address(), scheme, secret, process: None, folder };
        for _ in 0..START_ATTEMPTS {
            if server.spawn().await {
                return server;
            }
            server.address = free_address();
        }
        panic!("the S3 server did not start");
    }

    /// Says whether it came up, which it does not if another process has taken the port.
    async fn spawn(&mut self) -> bool {
        let mut command = Command::new(tool("minio"));
        command
            .current_dir(self.folder.path())
            .env_clear()
            .env("HOME", self.folder.path())
            .envs([("MINIO_ROOT_USER", ACCESS_KEY), ("MINIO_ROOT_PASSWORD", &self.secret)])
            .envs([("MINIO_UPDATE", "off"), ("MINIO_BROWSER", "off")])
            .env("MINIO_KMS_SECRET_KEY", format!("{BUCKET}:{}=", "A".repeat(43)))
            .args(["server", "data", "--certs-dir", "certs"])
            .args(["--address", &self.address.to_string()]);
        let process = self.process.insert(Process::spawn_as("minio".into(), &mut command));
        wait_for("the S3 server is ready", async || {
            let is_ready =
                process.stderr().contains("API: ") && TcpStream::connect(self.address).is_ok();
            if process.status().is_some() { Some(false) } else { is_ready.then_some(true) }
        })
        .await
    }
}
