//! The serde types that binary formats tend to break.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    net::SocketAddr,
    time::SystemTime,
};

use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use crate::{harness::*, pair::*};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Untagged {
    Nothing,
    Number(i64),
    Address(SocketAddr),
    Record { name: String },
    List(Vec<Untagged>),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind")]
enum Internal {
    Closed,
    Open {
        at: SocketAddr,
        rating: f32,
        plain: External,
    },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", content = "of")]
enum Adjacent {
    Closed,
    Pair(u8, char),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
enum External {
    Unit,
    Maybe(Option<u8>),
    Tuple(u8, u8),
    Empty {},
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Unit;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Flattened {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    opening_hour: Option<u8>,
    #[serde(flatten)]
    state: Internal,
    nested: Adjacent,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Extensible {
    id: u64,
    #[serde(flatten)]
    rest: HashMap<String, Json>,
}

#[tokio::test]
async fn ordinary_types_of_every_awkward_kind_come_through_redis() {
    let pair = Pair::start().await;
    let at: SocketAddr = "[::1]:80".parse().unwrap();
    let open = |plain| Internal::Open {
        at,
        rating: 4.1,
        plain,
    };
    let externals = [
        External::Unit,
        External::Maybe(None),
        External::Tuple(1, 2),
        External::Empty {},
    ];

    pair.carries(Untagged::List(vec![
        Untagged::Nothing,
        Untagged::Number(-1),
        Untagged::Address(at),
        Untagged::Record { name: "Tea".into() },
    ]))
    .await;
    pair.carries(externals.clone()).await;
    pair.carries(externals.map(open)).await;
    pair.carries(Flattened {
        opening_hour: None,
        state: open(External::Unit),
        nested: Adjacent::Closed,
    })
    .await;
    pair.carries(Flattened {
        opening_hour: Some(9),
        state: Internal::Closed,
        nested: Adjacent::Pair(1, 'é'),
    })
    .await;
    pair.carries(Extensible {
        id: 7,
        rest: (0..50).map(|n| (n.to_string(), json!([n, null]))).collect(),
    })
    .await;
    pair.carries(json!({"a": [1, -1, 1.0, u64::MAX, null, true, ""], "b": {}}))
        .await;
    pair.carries(Json::Null).await;
    pair.carries((0..100).collect::<HashSet<u32>>()).await;
    pair.carries(BTreeMap::from([((1, 'a'), Ok(Unit)), ((2, 'b'), Err(()))]))
        .await;
    pair.carries((u128::MAX, i128::MIN, f64::INFINITY, SystemTime::now(), HOUR))
        .await;
    pair.carries((0..=255).collect::<Vec<u8>>()).await;
    pair.carries(None::<Unit>).await;
    pair.carries(Some(Unit)).await;
    pair.carries(Some(Vec::<u8>::new())).await;
    pair.carries(()).await;
}
