//! An ordinary tonic client, which prints what each step cost the database.

use std::net::SocketAddr;

use futures_util::{TryStreamExt, future::try_join_all};
use tonic::{Code, transport::Channel};
use tower::BoxError;

use crate::{
    common::db::Db,
    proto::{GetShop, ListShops, Shop, shops_client::ShopsClient},
};

pub async fn run(address: SocketAddr, db: &Db) -> Result<(), BoxError> {
    let mut client = ShopsClient::connect(format!("http://{address}")).await?;
    let mut counted = 0;
    let mut report = |step: &str, answer: &str| {
        println!("{step:28} {:>7}  {answer}", db.queries() - counted);
        counted = db.queries();
    };
    println!("{:28} queries  answer", "calls");

    report("1000 × Get(7) at once", &herd(&client, 7).await?);
    report("the same again", &herd(&client, 7).await?);
    report("1000 × Get(99999) at once", &herd(&client, 99999).await?);
    report("the same again", &herd(&client, 99999).await?);

    let name = "Noodle Bar".to_owned();
    let updated = client.update(Shop { id: 7, name }).await?;
    report("Update(7)", &updated.get_ref().name);
    report("1000 × Get(7) at once", &herd(&client, 7).await?);

    for step in ["List(3), a stream", "the same again, not cached"] {
        let shops = client.list(ListShops { limit: 3 }).await?.into_inner();
        let names: Vec<_> = shops.map_ok(|shop| shop.name).try_collect().await?;
        report(step, &names.join(", "));
    }
    Ok(())
}

/// Asks for one shop 1,000 times at once, and returns the answers that differ.
async fn herd(client: &ShopsClient<Channel>, id: i64) -> Result<String, BoxError> {
    let calls = (0..1000).map(async |_| match client.clone().get(GetShop { id }).await {
        Ok(shop) => Ok(shop.into_inner().name),
        Err(status) if status.code() == Code::NotFound => Ok("NOT_FOUND".to_owned()),
        Err(status) => Err(status),
    });
    let mut answers = try_join_all(calls).await?;
    answers.dedup();
    Ok(answers.join(", "))
}
