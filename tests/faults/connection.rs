//! A real agent and advisor, with a proxy between them that spoils their first connections.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use crate::agents::Agent;
use crate::audit::{self, Findings};
use crate::host::{Host, PATIENCE, within};
use crate::sender::RUNTIME;
use crate::site::Site;

/// More than HTTP/2's greetings and the call's headers, and less than those with a batch.
const INTO_A_BATCH: usize = 500;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    /// Both directions end in the middle of a batch.
    Cut,
    /// Both end as the advisor answers a batch, so that it is stored and sent again.
    CutTheAnswer,
    /// The advisor is told in the middle of a batch that no more will come.
    HalfCloseToAdvisor,
    /// The agent is told so in place of an answer.
    HalfCloseToAgent,
    /// Nothing more passes after half a batch, and nothing is closed.
    Stall,
}

/// Passes bytes on up to the fault, and gives the sockets that stay open and unread.
async fn spoil(mut agent: TcpStream, mut advisor: TcpStream, fault: Fault) -> Vec<TcpStream> {
    let at_the_answer = matches!(fault, Fault::CutTheAnswer | Fault::HalfCloseToAgent);
    let (mut up, mut down, mut passed) = ([0; 64], [0; 4096], 0);
    while at_the_answer || passed < INTO_A_BATCH {
        tokio::select! {
            read = agent.read(&mut up) => {
                let length = read.unwrap();
                assert_ne!(length, 0, "the agent left before the fault");
                advisor.write_all(&up[..length]).await.unwrap();
                passed += length;
            }
            read = advisor.read(&mut down) => {
                if passed >= INTO_A_BATCH {
                    break;
                }
                agent.write_all(&down[..read.unwrap()]).await.unwrap();
            }
        }
    }
    match fault {
        Fault::Cut | Fault::CutTheAnswer => return Vec::new(),
        Fault::HalfCloseToAdvisor => {
            advisor.shutdown().await.unwrap();
            let _ = tokio::io::copy(&mut advisor, &mut agent).await;
            return Vec::new();
        }
        Fault::HalfCloseToAgent => agent.shutdown().await.unwrap(),
        Fault::Stall => {}
    }
    vec![agent, advisor]
}

async fn proxy(listener: TcpListener, to: String, faults: Vec<Fault>, done: Arc<AtomicUsize>) {
    let (mut held, mut sound, mut faults) = (Vec::new(), JoinSet::new(), faults.into_iter());
    loop {
        let (mut agent, _) = listener.accept().await.unwrap();
        let mut advisor = TcpStream::connect(&to).await.unwrap();
        match faults.next() {
            Some(fault) => held.push(spoil(agent, advisor, fault).await),
            None => {
                drop(sound.spawn(async move { copy_bidirectional(&mut agent, &mut advisor).await }))
            }
        }
        done.fetch_add(1, Ordering::SeqCst);
    }
}

fn survives(faults: &[Fault]) {
    let site = Site::new(Host::new(), 1);
    let (_advisor, address) = site.start();
    let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let (front, done) = (listener.local_addr().unwrap().to_string(), Arc::<AtomicUsize>::default());
    let mut proxying = JoinSet::new();
    proxying
        .spawn_on(proxy(listener, address.clone(), faults.into(), done.clone()), RUNTIME.handle());

    // Its spool is the truth: a segment stays for as long as the agent appends to it.
    let agent = Agent::new(Host::new(), 0);
    let daemon = agent.start(&front);
    assert!(
        within(PATIENCE, || done.load(Ordering::SeqCst) > faults.len()),
        "no way past {faults:?}"
    );
    assert!(
        within(PATIENCE, || agent.spooled().iter().all(|(_, waits)| !waits)),
        "a backlog stays"
    );
    daemon.kill();
    let spooled = agent.spooled();
    assert!(spooled[0].0.sequence == 0 && !spooled[0].1);
    for (batch, waits) in &spooled {
        let mut shared = site.shared.lock().unwrap();
        shared.truth.sending(batch);
        if !waits {
            shared.acknowledged(batch);
        }
    }
    assert_eq!(audit::audit(&address, &site.shared), Findings::default());
}

#[test]
fn an_agent_gets_past_a_cut_a_half_close_and_a_stall_and_each_sample_lands_once() {
    use Fault::*;
    // Together, since the stall lasts until the agent's deadline of 30 seconds.
    thread::scope(|scope| {
        scope.spawn(|| survives(&[Stall]));
        survives(&[Cut, CutTheAnswer, HalfCloseToAdvisor, HalfCloseToAgent, CutTheAnswer]);
    });
}
