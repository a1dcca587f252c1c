//! The Lua scripts.

use std::sync::LazyLock;

pub(super) struct Script {
    pub text: &'static str,
    pub sha: LazyLock<String>,
}

macro_rules! scripts {
    ($($(#[$only:meta])* $name:ident = $($file:literal)+;)*) => {$(
        $(#[$only])*
        pub(super) static $name: Script = {
            const TEXT: &str = concat!(
                include_str!("scripts/run.lua"),
                "return run(function(KEYS, ARGV)\n",
                $(include_str!(concat!("scripts/", $file, ".lua")),)+
                "end)",
            );
            Script { text: TEXT, sha: LazyLock::new(|| redis::Script::new(TEXT).get_hash().to_owned()) }
        };
    )*};
}

scripts! {
    READ = "read";
    HOLD = "hold";
    WRITE = "write";
    WRITE_PART = "write_part";
    PATCH = "patch";
    RELEASE = "release";
    SYNC = "log" "sync";
    ACKNOWLEDGE = "acknowledge_quickly" "log" "acknowledge";
    LEAVE = "log" "leave";
    APPEND = "log" "append";
    ASK = "log" "ask";
    ADD_IDS = "log" "bitmap" "add_ids";
    SWAP_DRAFT = "log" "bitmap" "swap_draft";
    READ_BITMAP = "read_bitmap";
    HEALTH = "health";
    #[cfg(feature = "cli")]
    STATUS = "status";
    #[cfg(feature = "cli")]
    RIGHTS = "rights";
}
