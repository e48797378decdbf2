//! Destinations that refuse, stall or go away.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use DestinationKind::{Directory, Webhook};

use super::receivers::certify;
use super::*;
use crate::period::millis;

fn refusing() -> (Rig, Hook) {
    let hook = Hook::start(None);
    hook.refuse(Some((410, "channel_is_archived")));
    let rig = Rig::new(&format!("[report]\n{}", hook.setting()), START);
    rig.pass(MONDAY);
    (rig, hook)
}

#[test]
fn a_failure_is_visible_and_retried_with_backoff_across_a_restart() {
    let (rig, hook) = refusing();
    let failed = rig.delivery(Webhook);
    assert_eq!(failed.error(), "it answered 410 Gone: channel_is_archived");
    assert_eq!((failed.state(), rig.archive().failing().unwrap()), (DeliveryState::Retrying, 1));

    let (rig, mut waits) = (rig.restart(), Vec::new());
    for attempts in 1..=8 {
        let delivery = rig.delivery(Webhook);
        let next = millis(delivery.next_attempt_time.unwrap());
        waits.push((next - millis(delivery.attempt_time.unwrap())) / MINUTE);
        rig.tick(next - 1);
        assert_eq!(rig.delivery(Webhook).attempts, attempts);
        rig.tick(next);
    }
    assert_eq!(waits, [1, 2, 4, 8, 16, 32, 60, 60]);

    hook.refuse(None);
    // A clock that has gone back does not put the retry off.
    rig.pass(MONDAY + 2 * MINUTE);
    assert_eq!((hook.texts().len(), rig.delivery(Webhook).error), (1, None));
    assert_eq!((rig.delivery(Directory).attempts, rig.archive().failing().unwrap()), (1, 0));
}

#[test]
fn a_destination_is_given_up_in_the_end() {
    let (rig, _hook) = refusing();
    let mut entry = rig.entries().remove(0);
    entry.deliveries[1].attempts = outbox::MOST_ATTEMPTS - 1;
    rig.archive().update(&entry).unwrap();
    (1..3).for_each(|day| rig.tick(MONDAY + day * DAY));
    let last = rig.delivery(Webhook);
    assert_eq!((last.state(), last.attempts), (DeliveryState::Failed, outbox::MOST_ATTEMPTS));
    assert!(last.error.is_some() && last.next_attempt_time.is_none());
}

#[test]
fn a_corrected_webhook_gets_what_is_owed_at_once_and_a_removed_one_is_cancelled() {
    let ((mut rig, _old), new) = (refusing(), Hook::start(None));
    rig.configure(&format!("[report]\n{}", new.setting()));
    let sending = rig.weekly.tick(&rig.config, MONDAY + MINUTE + 1, true, &|| true).unwrap();
    sending.into_iter().for_each(|thread| thread.join().unwrap());
    assert_eq!(new.texts().len(), 1);

    let (mut rig, _old) = refusing();
    rig.configure("");
    rig.tick(MONDAY + HOUR);
    assert_eq!(rig.delivery(Webhook).state(), DeliveryState::Cancelled);
}

#[test]
fn a_directory_that_cannot_be_written_is_retried() {
    let rig = Rig::new("[report]\ndirectory = 'out'", START);
    fs::write(rig.path("out"), "").unwrap();
    rig.pass(MONDAY);
    assert!(rig.delivery(Directory).error().starts_with("cannot make"));
    fs::remove_file(rig.path("out")).unwrap();
    rig.tick(MONDAY + HOUR);
    assert!(rig.path("out/2026-07-06.html").exists());
}

fn patience(ms: u64) -> destination::Patience {
    let time = Duration::from_millis(ms);
    destination::Patience { greeting: time, verdict: time }
}

/// Settings for a mail server and a webhook that take the connection and say nothing.
fn silent(listener: &TcpListener) -> String {
    let port = listener.local_addr().unwrap().port();
    format!(
        "[report]\nto = ['a@example.com']\nwebhook.url = 'http://127.0.0.1:{port}/SECRET'\n\
         smtp = {{ host = '127.0.0.1', port = {port}, from = 'p@example.com' }}\n"
    )
}

#[test]
fn a_silent_server_holds_up_no_other_destination_and_gets_one_attempt_at_a_time() {
    let (listener, hook) = (TcpListener::bind("127.0.0.1:0").unwrap(), Hook::start(None));
    let team = format!("[[report.team]]\nname = 't'\nusers = ['u']\n{}", hook.setting());
    let mut rig = Rig::new(&(silent(&listener) + &team), START);
    rig.weekly.outbox = Outbox::new(rig.weekly.store.clone(), patience(3_600_000));
    rig.tick(MONDAY);
    let mut sending = rig.weekly.tick(&rig.config, MONDAY + MINUTE, false, &|| true).unwrap();
    let connections = [listener.accept().unwrap(), listener.accept().unwrap()];
    while sending.iter().filter(|thread| thread.is_finished()).count() < 2 {
        std::thread::sleep(Duration::from_millis(10));
    }
    assert_eq!((hook.texts().len(), rig.delivery(Directory).state()), (1, DeliveryState::Sent));
    assert!(rig.weekly.tick(&rig.config, MONDAY + DAY, true, &|| true).unwrap().is_empty());
    drop(connections);
    sending.drain(..).for_each(|thread| thread.join().unwrap());
    assert_eq!(rig.archive().failing().unwrap(), 2);
}

#[test]
fn a_silent_server_times_out() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut rig = Rig::new(&silent(&listener), START);
    rig.weekly.outbox = Outbox::new(rig.weekly.store.clone(), patience(200));
    rig.pass(MONDAY);
    for delivery in [DestinationKind::Email, Webhook].map(|kind| rig.delivery(kind)) {
        assert!(delivery.error().contains("no answer in time"), "{delivery:?}");
    }
}

#[test]
fn no_failure_gives_away_the_webhooks_url() {
    let hook = Hook::start(None);
    let rig = Rig::new("[report]\nwebhook.url_file = 'url'", START);
    let fault = |url: &str| {
        fs::write(rig.path("url"), url).unwrap();
        let results = send_test(&rig.config, START);
        assert!(!format!("{results:?}").contains("SECRET"), "{results:?}");
        results[1].error().to_owned()
    };
    hook.refuse(Some((404, "Cannot POST /services/SECRET")));
    assert_eq!(fault(&hook.url), "it answered 404 Not Found");
    hook.refuse(Some((302, "")));
    assert_eq!(fault(&hook.url), "it answered 302 Found");
    assert_eq!(fault("http://[SECRET/<>"), "the URL is not valid");
    assert!(fault("SECRET").contains("begins with https://"));
    assert!(fault("\n").contains("is empty"));
    assert!(fault("SECRET\nSECRET").contains("more than one line"));
    hook.refuse(None);
    assert_eq!(fault(&format!("\u{feff}{} \r\n", hook.url)), "");
}

#[test]
fn https_needs_an_authority_that_is_trusted() {
    let mut rig = Rig::new("", START);
    let hook = Hook::start(Some(certify(rig.folder.path())));
    let mut fault = |ca: &str| {
        rig.configure(&format!("[report]\n{}{ca}", hook.setting()));
        send_test(&rig.config, START)[1].error().to_owned()
    };
    assert!(fault("").contains("UnknownIssuer"));
    assert!(fault("ca_file = 'advisor.toml'").contains("holds no PEM certificate"));
    assert_eq!(fault("ca_file = 'ca.pem'"), "");
    assert!(hook.texts()[0].contains("each Monday at 08:00 (UTC)"));
}

#[test]
fn a_receiver_that_takes_the_report_and_never_answers_gets_it_only_twice() {
    let [hook, smtp] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let [hook_port, port] = [&hook, &smtp].map(|it| it.local_addr().unwrap().port());
    std::thread::spawn(move || {
        for mut stream in smtp.incoming().flatten() {
            let mut lines = BufReader::new(stream.try_clone().unwrap()).lines();
            for code in [220, 250, 250, 250, 354] {
                write!(stream, "{code} ok\r\n").unwrap();
                lines.next();
            }
            std::thread::spawn(move || lines.map_while(Result::ok).count());
        }
    });
    let settings = format!(
        "[report]\nto = ['a@example.com']\nwebhook.url = 'http://127.0.0.1:{hook_port}/'\n\
         smtp = {{ host = '127.0.0.1', port = {port}, from = 'p@example.com', security = 'plaintext' }}"
    );
    let mut rig = Rig::new(&settings, START);
    let patience = destination::Patience { greeting: Duration::from_secs(60), ..patience(1000) };
    rig.weekly.outbox = Outbox::new(rig.weekly.store.clone(), patience);
    rig.pass(MONDAY);
    (1..4).for_each(|hour| rig.tick(MONDAY + hour * HOUR));
    for last in [DestinationKind::Email, Webhook].map(|kind| rig.delivery(kind)) {
        assert_eq!((last.state(), last.attempts), (DeliveryState::Failed, 2), "{last:?}");
        assert!(last.error().contains("may have arrived"));
    }
}

#[test]
fn a_recipient_whose_name_is_edited_is_still_owed_the_report() {
    let mut rig = Rig::new("", START);
    let mut to = |recipient: &str| {
        let smtp = "smtp = { host = '127.0.0.1', from = 'p@example.com' }";
        rig.configure(&format!("[report]\nto = ['{recipient}']\n{smtp}"));
        rig.config.clone()
    };
    let owed = destination::Destination::all(&to("A <a@example.com>"), None)[1].pending(None);
    let recipients = ["a@example.com", "Ada <a@example.com>", "A <b@example.com>"];
    let found = recipients.map(|one| destination::Destination::of(&to(one), &owed).is_some());
    assert_eq!(found, [true, true, false]);
}

#[test]
fn a_teams_name_mentions_nobody_in_a_test_message() {
    let payload =
        letter::Letter::test(&Default::default(), Some("<!channel> @here"), START).payload;
    assert!(payload.contains("here") && !payload.contains("@here") && !payload.contains("<!"));
}
