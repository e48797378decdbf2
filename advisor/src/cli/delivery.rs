//! `perstep report --list` and `--test`.

use anyhow::{Result, ensure};
use perstep_proto::v1::SendTestMessageRequest;

use super::client::{Client, answer};
use super::remote::Remote;
use super::{Format, say};
use crate::{render, words};

pub async fn list(advisor: &Remote, format: Format) -> Result<()> {
    let reports = Client::connect(advisor, None).await?.reports().await?;
    format.print("ListReportsResponse", &reports, render::delivery::list)
}

pub async fn test(advisor: &Remote, format: Format) -> Result<()> {
    let mut client = Client::connect(advisor, None).await?;
    say("The advisor is sending a test message to each destination...");
    let response = answer(client.decisions.send_test_message(SendTestMessageRequest {}).await)?;
    format.print("SendTestMessageResponse", &response, render::delivery::test)?;
    let failed = response.deliveries.iter().filter(|delivery| delivery.error.is_some()).count();
    let all = words::count(response.deliveries.len() as u64, "destination");
    ensure!(failed == 0, "the test message did not reach {failed} of {all}");
    Ok(())
}
