//! Keeps each user's latest location in a database of your own, and looks users up in bulk:
//! `GET /drpc/location/7,8`.

mod file_database;

use file_database::FileDatabase;
use leister::outside::{Semantics, State, StateFactory};
use leister::{App, Emitter, Error, Result, files};

struct Locations(FileDatabase);

impl State for Locations {}

impl Locations {
    fn set_all(&mut self, moves: Vec<(u64, String)>) -> Result<()> {
        let moves = moves.into_iter().map(|(user, place)| (user.to_string(), place));
        self.0.with_rows(|rows| rows.extend(moves))
    }

    fn get_all(&mut self, users: &[u64]) -> Result<Vec<Option<String>>> {
        self.0.with_rows(|rows| {
            users.iter().map(|user| rows.get(&user.to_string()).cloned()).collect()
        })
    }
}

fn parse(line: String) -> Result<(u64, String)> {
    let (user, place) = line.split_once(',').ok_or_else(|| Error::input("write USER,PLACE"))?;
    Ok((user.parse()?, place.to_owned()))
}

fn main() -> std::process::ExitCode {
    App::new("user_locations")
        .arg("INPUT", "Lines of USER,PLACE")
        .arg("DATABASE", "The JSON file that holds the locations")
        .main(|topology, args| {
            let database = FileDatabase::new(args.path("DATABASE")?);
            // Setting the same locations again changes nothing, so the same batch can be replayed.
            let factory = StateFactory::new(Semantics::Transactional, move |_| {
                Ok(Locations(database.clone()))
            });
            let locations = topology
                .stream("moves", files::lines(args.path("INPUT")?))
                .try_map(parse)
                .partition_by(|(user, _)| *user)
                .partition_persist("locations", factory, |state, moves, _: &mut Emitter<()>| {
                    state.set_all(moves)
                });

            topology
                .query("location")
                .each(|users, out| out.emit_all(users.split(',').map(str::to_owned)))
                .try_map(|user| Ok(user.parse::<u64>()?))
                .state_query_with(&locations, Locations::get_all)
                .reply();
            Ok(())
        })
}
