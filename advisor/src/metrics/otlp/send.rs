//! OTLP's two transports.

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, HeaderName, HeaderValue};
use opentelemetry_proto::tonic::collector::metrics::v1::metrics_service_client::MetricsServiceClient;
use opentelemetry_proto::tonic::collector::metrics::v1::{
    ExportMetricsServiceRequest as Export, ExportMetricsServiceResponse as Answer,
};
use perstep_config::{OtlpConfig, OtlpProtocol};
use perstep_proto::transport::root_cause;
use prost::Message;
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tonic::metadata::MetadataMap;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint};

use crate::outbound;

/// For each request. It is OpenTelemetry's default.
const TIMEOUT: Duration = Duration::from_secs(10);

pub async fn send(otlp: &OtlpConfig, exports: Vec<Export>) -> Result<()> {
    let headers = otlp.headers_file.as_deref().map(headers).transpose()?.unwrap_or_default();
    let answers = match otlp.protocol {
        OtlpProtocol::Grpc => by_grpc(otlp, headers, exports).await?,
        OtlpProtocol::HttpProtobuf => {
            let otlp = otlp.clone();
            spawn_blocking(move || by_http(&otlp, &headers, exports)).await??
        }
    };
    let mut partial = answers.into_iter().filter_map(|answer| answer.partial_success);
    match partial.find(|part| part.rejected_data_points > 0) {
        Some(part) => bail!("it rejected some of the points: {}", part.error_message),
        None => Ok(()),
    }
}

/// A fault names the line and never quotes it, since it holds a secret.
pub fn headers(file: &Path) -> Result<HeaderMap> {
    let text =
        fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))?;
    let header = |line: &str| {
        let (name, value) = line.split_once(':')?;
        let mut value = HeaderValue::from_str(value.trim()).ok()?;
        value.set_sensitive(true);
        Some((name.trim().parse::<HeaderName>().ok()?, value))
    };
    (1..)
        .zip(text.trim_start_matches('\u{feff}').lines().map(str::trim))
        .filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
        .map(|(number, line)| {
            header(line)
                .with_context(|| format!("{}:{number}: write `Name: value`", file.display()))
        })
        .collect()
}

async fn by_grpc(
    otlp: &OtlpConfig,
    headers: HeaderMap,
    exports: Vec<Export>,
) -> Result<Vec<Answer>> {
    let plain = |error: tonic::transport::Error| anyhow!(root_cause(&error));
    let mut endpoint = Endpoint::from_shared(otlp.endpoint.clone()).map_err(plain)?;
    if otlp.endpoint.starts_with("https:") {
        // tonic fails when told to use the system's authorities on a machine that has none.
        let system = !rustls_native_certs::load_native_certs().certs.is_empty();
        let mut tls = ClientTlsConfig::new();
        if system {
            tls = tls.with_native_roots();
        }
        if let Some(file) = &otlp.ca_file {
            outbound::authorities(file)?;
            tls = tls.ca_certificate(Certificate::from_pem(fs::read(file)?));
        }
        endpoint = endpoint.tls_config(tls).map_err(plain)?;
    }
    let late = "no answer in time";
    let channel = timeout(TIMEOUT, endpoint.connect()).await.ok().context(late)?.map_err(plain)?;
    let (mut client, mut answers) = (MetricsServiceClient::new(channel), Vec::new());
    for export in exports {
        let mut request = tonic::Request::new(export);
        *request.metadata_mut() = MetadataMap::from_headers(headers.clone());
        let answer = timeout(TIMEOUT, client.export(request)).await.ok().context(late)?;
        let refusal = |status: tonic::Status| anyhow!("{:?} {}", status.code(), status.message());
        answers.push(answer.map_err(refusal)?.into_inner());
    }
    Ok(answers)
}

fn by_http(otlp: &OtlpConfig, headers: &HeaderMap, exports: Vec<Export>) -> Result<Vec<Answer>> {
    const PATH: &str = "/v1/metrics";
    let url = otlp.endpoint.trim_end_matches('/').trim_end_matches(PATH).to_owned() + PATH;
    let client = outbound::client(otlp.ca_file.as_deref(), TIMEOUT)?;
    let post = |export: Export| {
        let request = client.post(&url).header(CONTENT_TYPE, "application/x-protobuf");
        let request =
            headers.iter().fold(request, |request, (name, value)| request.header(name, value));
        let mut response = request.send(&export.encode_to_vec()[..]).map_err(outbound::fault)?;
        ensure!(response.status().is_success(), "it answered {}", response.status());
        let body = response.body_mut().read_to_vec().map_err(outbound::fault)?;
        Ok(Answer::decode(&body[..]).unwrap_or_default())
    };
    exports.into_iter().map(post).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_header_is_named_by_its_line_and_not_quoted() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, "\u{feff}# ours\r\nAuthorization: Bearer a:b \r\n\r\n").unwrap();
        assert_eq!(headers(file.path()).unwrap()["authorization"], "Bearer a:b");
        fs::write(&file, "X-Team: ml\ntoken=secret\n").unwrap();
        let fault = format!("{:#}", headers(file.path()).unwrap_err());
        assert!(fault.ends_with(":2: write `Name: value`") && !fault.contains("secret"), "{fault}");
    }
}
