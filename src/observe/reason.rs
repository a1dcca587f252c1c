//! Why a request went past the cache or was shed, or a response was not stored.

macro_rules! reasons {
    ($($variant:ident = $name:literal,)*) => {
        /// The names appear in `Cache-Status`, in stats and metrics, and in stored pass markers.
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub(crate) enum Reason {
            $($variant,)*
        }

        impl Reason {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

reasons! {
    // About the request.
    Disabled = "disabled",
    DryRun = "dry-run",
    Method = "method",
    Credentials = "credentials",
    NoIdentity = "no-identity",
    NoKey = "no-key",
    Range = "range",
    Upgrade = "upgrade",
    Precondition = "precondition",
    RequestBody = "request-body",
    RequestTooBig = "request-too-big",
    ClientNoCache = "client-no-cache",
    Head = "head",
    Reentrant = "reentrant",
    // About the response.
    SetCookie = "set-cookie",
    NoStore = "no-store",
    NoCache = "no-cache",
    Private = "private",
    Vary = "vary",
    Streaming = "streaming",
    TooBig = "too-big",
    BuffersFull = "buffers-full",
    TagLimit = "tag-limit",
    NoLifetime = "no-lifetime",
    Skipped = "skipped",
    Unencodable = "unencodable",
    Torn = "torn",
    Status = "status",
}

impl Reason {
    pub fn named(name: &[u8]) -> Option<Self> {
        Self::ALL
            .iter()
            .copied()
            .find(|reason| reason.name().as_bytes() == name)
    }
}

/// Why a request was shed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Shed {
    /// No place under the origin cap came in time.
    Cap,
    /// The fills of its key kept failing.
    Failing,
    /// Its own call hung, and was stopped.
    Stuck,
}

impl Shed {
    pub const ALL: [Self; 3] = [Self::Cap, Self::Failing, Self::Stuck];

    pub fn name(self) -> &'static str {
        match self {
            Self::Cap => "cap",
            Self::Failing => "failing",
            Self::Stuck => "stuck",
        }
    }
}
