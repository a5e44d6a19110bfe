//! The planner's output.

use std::fmt;

use serde::Serialize;
use skeg_spec::{Component, Phase};

use crate::{Blocker, Guard, Level};

/// A step's place in [`Plan::steps`].
pub type StepId = usize;

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    /// Each comes after all that it waits for.
    pub steps: Vec<Step>,
    /// Why some of the file cannot be made so.
    pub blockers: Vec<Blocker>,
    /// Whether more may turn out to be needed once these steps have made the cluster answer.
    pub partial: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct Step {
    /// `None` for a step of the whole cluster.
    pub node: Option<String>,
    #[serde(flatten)]
    pub action: Action,
    pub disturbance: Disturbance,
    pub after: Vec<StepId>,
    /// What must hold just before it runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub guard: Option<Guard>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Disturbance {
    #[default]
    None,
    Restart,
    Drain,
    Reboot,
    Destroy,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(tag = "action", rename_all = "camelCase")]
pub enum Action {
    /// Does nothing: it lets many steps wait for many with few edges.
    Gate,
    Hosted(crate::HostedStep),
    Adopt(crate::AdoptStep),
    MakeShared,
    Make,
    PowerOn,
    PublishPorts,
    Claim,
    Stage {
        component: Component,
    },
    LoadImages,
    Converge {
        component: Component,
        level: Level,
        change: Change,
    },
    Start {
        component: Component,
    },
    Stop {
        component: Component,
    },
    /// Starts etcd as one of the founders.
    FoundEtcd {
        level: Level,
    },
    MarkFounded,
    SetEtcdAside,
    AddLearner,
    /// Starts etcd as the member that was just added.
    JoinEtcd {
        level: Level,
    },
    Promote,
    /// Hands etcd's leadership on, if this node has it.
    YieldLeadership,
    RemoveMember {
        #[serde(serialize_with = "crate::world::as_hex")]
        id: u64,
    },
    ApplyObjects {
        phase: Phase,
    },
    /// The late phase also prunes.
    ApplyAddons {
        phase: Phase,
    },
    /// Waits until a new API server takes writes, which it does a second or two before it is ready.
    AwaitApi,
    /// Starts the first DNS pods ahead of their controllers.
    StartDns,
    Register,
    AwaitReady,
    /// Asks the new programs whether they accept their flags and gates.
    Rehearse,
    Snapshot,
    OpenRoll,
    CloseRoll,
    /// Ends the stage of a rotation that every node has taken up.
    AdvanceRotation,
    Hook {
        point: HookPoint,
    },
    Drain,
    Uncordon,
    Reboot,
    CloseReboot,
    Destroy,
    /// Deletes the Node and takes it out of the record.
    Forget,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Change {
    Install,
    Repair,
    Reconfigure,
    From(Level),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum HookPoint {
    BeforeRoll,
    BeforeDrain,
    BeforeReboot,
    AfterReboot,
    AfterStart,
    AfterRoll,
}

impl Action {
    /// Whether it changes nothing that a user could see.
    pub fn is_bookkeeping(self) -> bool {
        matches!(
            self,
            Self::Gate | Self::AwaitApi | Self::MarkFounded | Self::OpenRoll | Self::CloseRoll | Self::CloseReboot
        )
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let text = match *self {
            Self::Hosted(step) => return step.fmt(f),
            Self::Adopt(step) => return step.fmt(f),
            Self::Stage { component } => return write!(f, "copy {component}"),
            Self::Converge { component, level, change } => {
                return match change {
                    Change::Install => write!(f, "install {component} {level}"),
                    Change::Repair => write!(f, "repair {component}"),
                    Change::Reconfigure => write!(f, "reconfigure {component}"),
                    Change::From(old) => write!(f, "move {component} from {old} to {level}"),
                };
            }
            Self::Start { component } => return write!(f, "start {component}"),
            Self::Stop { component } => return write!(f, "stop {component}"),
            Self::FoundEtcd { level } => return write!(f, "found etcd {level}"),
            Self::JoinEtcd { level } => return write!(f, "join etcd {level}"),
            Self::RemoveMember { id } => return write!(f, "remove etcd member {id:x}"),
            Self::Hook { point } => {
                f.write_str("run the ")?;
                point.serialize(&mut *f)?;
                " hook"
            }
            Self::Gate => "wait",
            Self::StartDns => "start DNS",
            Self::AwaitApi => "wait for the API",
            Self::MakeShared => "set up the network and the API's address",
            Self::Make => "make the machine",
            Self::PowerOn => "power on",
            Self::PublishPorts => "publish ports",
            Self::Claim => "prepare the host",
            Self::LoadImages => "load images",
            Self::MarkFounded => "record the founding",
            Self::SetEtcdAside => "set old etcd data aside",
            Self::AddLearner => "add an etcd learner",
            Self::Promote => "promote the etcd learner",
            Self::YieldLeadership => "hand on etcd leadership, if held",
            Self::ApplyObjects { phase: Phase::Early } => "apply access rules",
            Self::ApplyObjects { phase: Phase::Late } => "apply DNS",
            Self::ApplyAddons { phase: Phase::Early } => "apply early add-ons",
            Self::ApplyAddons { phase: Phase::Late } => "apply add-ons",
            Self::Register => "set the Node's ranges, labels and taints",
            Self::AwaitReady => "wait until Ready",
            Self::Rehearse => "check flags against the new programs",
            Self::Snapshot => "snapshot etcd",
            Self::OpenRoll => "begin the roll",
            Self::CloseRoll => "end the roll",
            Self::AdvanceRotation => "end this stage of the rotation",
            Self::Drain => "drain",
            Self::Uncordon => "uncordon",
            Self::Reboot => "reboot",
            Self::CloseReboot => "record the reboot",
            Self::Destroy => "remove Kubernetes and its data",
            Self::Forget => "drop from the cluster",
        };
        f.write_str(text)
    }
}

impl fmt::Display for Disturbance {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}
