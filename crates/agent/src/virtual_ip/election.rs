//! Who holds the address: VRRP's state machine without preemption, and with no I/O.
//!
//! Control planes learn of a new member one at a time, so a holder may not know everyone who waits. One that hears
//! nothing therefore asks before it takes the address, and a holder answers even a stranger.

use std::net::IpAddr;
use std::time::Duration;

use tokio::time::Instant;

use super::packet::Advert;

pub const INTERVAL: Duration = Duration::from_millis(200);
const MISSED_ADVERTS: u32 = 3;

/// "I do not hold it": a resignation from the holder, a question from anyone else.
pub const NOT_HOLDING: u8 = 0;
/// The last word of a second holder. It tells the first that the neighbours may be confused.
pub const CONCEDING: u8 = 1;
/// The answer to a stranger, who has no vote here and so must give way.
pub const INSISTING: u8 = 255;

#[derive(Debug, PartialEq)]
pub enum Step {
    Take,
    Keep,
    /// Keep it, and tell the neighbours again.
    Defend,
    Concede,
    Ask,
    Answer(IpAddr),
}

enum State {
    Holding { advertised: Instant },
    Waiting { holder: Option<IpAddr>, conceded: bool, ask: Instant, take: Instant },
}

pub struct Election {
    own: IpAddr,
    peers: Vec<IpAddr>,
    state: State,
    /// Whether this node reaches a ready API server. After a partition, the side that does keeps the address.
    pub serving: bool,
}

impl Election {
    pub fn new(own: IpAddr, peers: Vec<IpAddr>, now: Instant) -> Self {
        let mut election = Self { own, peers, state: State::Holding { advertised: now }, serving: false };
        election.stand_by(now);
        election
    }

    pub fn holding(&self) -> bool {
        matches!(self.state, State::Holding { .. })
    }

    pub fn hold(&mut self, now: Instant) {
        self.state = State::Holding { advertised: now };
    }

    pub fn stand_by(&mut self, now: Instant) {
        self.state = State::Waiting {
            holder: None,
            conceded: false,
            ask: now,
            take: now + INTERVAL * MISSED_ADVERTS + self.skew(),
        };
    }

    /// Differs between members, so that they do not all take over at once.
    pub fn priority(&self) -> u8 {
        let rank = self.peers.iter().filter(|peer| **peer < self.own).count().min(4) as u8;
        (if self.serving { 250 } else { 125 }) - 25 * rank
    }

    fn skew(&self) -> Duration {
        INTERVAL * (256 - u32::from(self.priority())) / 256
    }

    /// When [`Self::tick`] next has something to do.
    pub fn due(&self) -> Instant {
        match self.state {
            State::Holding { advertised } => advertised + INTERVAL,
            State::Waiting { ask, take, .. } => ask.min(take),
        }
    }

    pub fn tick(&mut self, now: Instant) -> Option<Step> {
        if now < self.due() {
            return None;
        }
        let step = match &mut self.state {
            State::Holding { .. } => Step::Keep,
            State::Waiting { take, .. } if *take <= now => Step::Take,
            State::Waiting { ask, .. } => {
                *ask = now + INTERVAL / 2;
                return Some(Step::Ask);
            }
        };
        self.hold(now);
        Some(step)
    }

    pub fn hear(&mut self, now: Instant, sender: IpAddr, advert: Advert) -> Option<Step> {
        if !self.peers.contains(&sender) {
            return (self.holding() && advert.priority != INSISTING).then_some(Step::Answer(sender));
        }
        let (priority, skew) = (self.priority(), self.skew());
        let step = match &mut self.state {
            State::Holding { advertised } => {
                // A holder that was frozen skips the questions that piled up, and concedes if it finds a successor.
                let lapsed = now - *advertised > INTERVAL * MISSED_ADVERTS;
                if lapsed && advert.priority <= CONCEDING {
                    return None;
                }
                if !lapsed && (advert.priority, sender) < (priority, self.own) {
                    return Some(Step::Defend);
                }
                Some(Step::Concede)
            }
            State::Waiting { holder, take, conceded, .. } if advert.priority <= CONCEDING => {
                // Adverts that were held up in a partition can make two holders concede to each other.
                let vacant = advert.priority == NOT_HOLDING || *conceded;
                if holder.take_if(|holder| vacant && *holder == sender).is_some() {
                    *take = now + skew;
                }
                return None;
            }
            State::Waiting { .. } => None,
        };
        let (ask, take) = (now + advert.interval * 3 / 2, now + advert.interval * MISSED_ADVERTS + skew);
        let conceded = step.is_some()
            || matches!(self.state, State::Waiting { holder, conceded: true, .. } if holder == Some(sender));
        self.state = State::Waiting { holder: Some(sender), conceded, ask, take };
        step
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host(number: u8) -> IpAddr {
        [10, 0, 0, number].into()
    }

    fn advert(priority: u8) -> Advert {
        Advert { priority, interval: INTERVAL }
    }

    fn second_of_three() -> (Election, Instant) {
        let now = Instant::now();
        (Election::new(host(2), vec![host(1), host(3)], now), now)
    }

    #[test]
    fn a_member_asks_before_it_takes_the_address() {
        let (mut election, now) = second_of_three();
        assert_eq!(election.tick(now), Some(Step::Ask));
        assert_eq!(election.tick(now + INTERVAL * 4), Some(Step::Take));
    }

    #[test]
    fn a_weaker_holder_is_not_preempted() {
        let (mut election, now) = second_of_three();
        for beat in 0..20 {
            election.hear(now + INTERVAL * beat, host(3), advert(2));
            assert_eq!(election.tick(now + INTERVAL * (beat + 1)), None);
        }
    }

    #[test]
    fn only_the_holder_can_resign() {
        let (mut election, now) = second_of_three();
        election.hear(now, host(1), advert(250));
        election.hear(now, host(3), advert(NOT_HOLDING));
        assert_eq!(election.tick(now + INTERVAL), None);
        election.hear(now, host(1), advert(NOT_HOLDING));
        assert_eq!(election.tick(now + INTERVAL), Some(Step::Take));
    }

    #[test]
    fn of_two_holders_the_one_with_a_ready_server_stays() {
        let (mut election, now) = second_of_three();
        election.hold(now);
        election.serving = true;
        assert_eq!(election.hear(now, host(1), advert(125)), Some(Step::Defend));
        election.serving = false;
        assert_eq!(election.hear(now, host(3), advert(200)), Some(Step::Concede));
        assert!(!election.holding());
    }

    #[test]
    fn a_holder_that_was_frozen_concedes_to_its_successor() {
        let (mut election, now) = second_of_three();
        election.hold(now);
        assert_eq!(election.hear(now + INTERVAL * 10, host(3), advert(NOT_HOLDING)), None);
        assert_eq!(election.hear(now + INTERVAL * 10, host(3), advert(75)), Some(Step::Concede));
    }

    #[test]
    fn two_holders_that_concede_to_each_other_do_not_wait_for_each_other() {
        let (mut election, now) = second_of_three();
        election.hold(now);
        assert_eq!(election.hear(now, host(1), advert(250)), Some(Step::Concede));
        election.hear(now, host(1), advert(250));
        election.hear(now, host(1), advert(CONCEDING));
        assert_eq!(election.tick(now + INTERVAL), Some(Step::Take));
    }

    #[test]
    fn a_stranger_gets_an_answer_but_has_no_vote() {
        let (mut election, now) = second_of_three();
        election.hear(now + INTERVAL * 3, host(9), advert(250));
        assert_eq!(election.tick(now + INTERVAL * 4), Some(Step::Take));
        assert_eq!(election.hear(now + INTERVAL * 4, host(9), advert(250)), Some(Step::Answer(host(9))));
        assert!(election.holding());
    }
}
