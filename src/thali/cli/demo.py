"""`thali demo`: fit four made-up data sets, and show what was found."""

import tempfile
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import thali
from thali.cli.terminal import note


def _show(question: str, call: str, answer: Any) -> None:
    from thali.cli.output import print_table

    print(f"\n{question}\n  >>> {call}")
    print_table(answer)


def demo(
    serve: Annotated[bool, Option("--serve", help="Serve a made-up shop with simulated visitors instead.")] = False,
    port: Annotated[int, Option(min=0, max=65535, help="The port of --serve; 0 takes a free one.")] = 8000,
) -> None:
    """Fit four made-up data sets, and show what was found."""
    if serve:
        _serve_a_shop(port)
    else:
        from thali.model.progress import compiling_for

        with compiling_for(["events", "baskets", "ratings", "links"]):
            _show_four_tasks()


def _serve_a_shop(port: int) -> None:
    from thali.live.demo import made_up_shop, visiting
    from thali.serve import run_with_store
    from thali.serve.options import Options, StoreOptions

    note("Fitting a made-up shop. Its visitors are simulated, and nothing is kept when you stop it.")
    with tempfile.TemporaryDirectory(prefix="thali-demo-", ignore_cleanup_errors=True) as folder:
        store = StoreOptions(store=f"sqlite:///{Path(folder, 'shop.db')}", refit_every="2m")
        run_with_store(made_up_shop(Path(folder)), Options(port=port), store, note, visiting)


def _show_four_tasks() -> None:
    from thali.data import samples

    log = thali.read_events(samples.made_up_events())
    print(f"== Events: half a year of a made-up shop, {log.reading.facts['read']}", flush=True)
    customers = thali.EventModel().fit(log)
    likeliest = customers.recommend("bob", n=4)
    _show("What will bob buy next?", 'customers.recommend("bob", n=4)', likeliest)
    first = likeliest["item"][0]
    _show("Why?", f'customers.explain("bob", "{first}", n=3)', customers.explain("bob", first, n=3))
    new = customers.recommend("bob", repeats="never", n=3)
    _show("What might he try?", 'customers.recommend("bob", repeats="never", n=3)', new)

    orders = thali.read_baskets(samples.made_up_orders())
    print(f"\n== Baskets: a made-up shop's orders, {orders.reading.facts['read']}", flush=True)
    shop = thali.BasketModel().fit(orders)
    _show("What completes a basket of pasta?", 'shop.complete(["pasta"], n=4)', shop.complete(["pasta"], n=4))
    _show("What replaces cola?", 'shop.substitutes("cola")', shop.substitutes("cola"))
    _show("What goes with cola?", 'shop.complements("cola")', shop.complements("cola"))

    ratings = thali.read_ratings(samples.made_up_ratings())
    print(f"\n== Ratings: a made-up film club, {ratings.reading.facts['read']}", flush=True)
    club = thali.RatingModel().fit(ratings)
    tastes = {"Orbit Zero": 5, "Red Dust": 5, "Wrong Wedding": 1}
    _show("What should a newcomer watch?", f"club.recommend_for({tastes}, n=4)", club.recommend_for(tastes, n=4))
    films = club.recommend("ann", n=3)
    _show("And ann?", 'club.recommend("ann", n=3)', films)
    _show(
        "Why? Because she rated:",
        f'club.explain("ann", "{films["item"][0]}", n=3)',
        club.explain("ann", films["item"][0], n=3),
    )

    friendships = thali.read_links(samples.made_up_friendships(), directed=False)
    print(f"\n== Links: made-up friendships, {friendships.reading.facts['read']}", flush=True)
    friends = thali.LinkModel().fit(friendships)
    people = friends.suggest("bob", n=3)
    _show("Whom should bob meet?", 'friends.suggest("bob", n=3)', people)
    first = people["target"][0]
    _show("Why?", f'friends.explain("bob", "{first}", n=4)', friends.explain("bob", first, n=4))
    print("\nNow try your own file: thali fit events|baskets|ratings|links FILE -o model.thali")
