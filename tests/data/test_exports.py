"""Made-up exports in the manner of shops and trackers. Each holds the same 60 sales, by 8 users of 7 items."""

import json
from datetime import datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

import thali
from thali import DataWarning, InputError
from thali.data.kinds import usual_role
from thali.data.trackers import is_tracked, tracked_rows

pytestmark = pytest.mark.filterwarnings("ignore::thali.DataWarning")

START = datetime(2026, 2, 8, 11, 57, 53)
SALES = pl.DataFrame(
    [
        (f"c{order % 8}", f"TS-{(order + line * line) % 7}", START + timedelta(hours=31 * order), f"o{order}", line)
        for order in range(20)
        for line in range(3)
    ],
    ["user", "item", "time", "order", "line"],
    orient="row",
)
user, item, time, order, line = map(pl.col, SALES.columns)
row_number, first_line = pl.int_range(pl.len()), line == 0


def export(**columns):
    return SALES.select(**{label.replace("__", " "): column for label, column in columns.items()})


def sales(log, labels=("user", "item", "time")):
    return sorted(log.to_frame().select(labels).rows())


EXPECTED = sorted(SALES.select("user", "item", "time").rows())
EXPORTS = {
    "a row's key": export(item_id=row_number, sku=item, customer=user, date=time),
    "a row's key beside a title": export(item_id=row_number, title=item, order=order, customer=user, date=time),
    "lines in tens": export(item_no=10 * line + 10, description=item, order=order, customer=user, date=time),
    "words before a usual name": export(app=pl.lit("web"), customer=user, ti_sku=item, date=time),
    "no account at all": export(domain_sessionid=order, domain_userid=user, user_id=pl.lit("NULL"), sku=item, ts=time),
    "a time of day first": export(customer=user, sku=item, time=time.dt.strftime("%r"), date_added=time.dt.date()),
    "a line's number": export(item_no=line + 1, sku=item, order=order, customer=user, date=time),
    "blank SKUs": export(SKU=pl.when(first_line).then("x" + item), Product=item, customer=user, date=time),
    "namesakes": export(buyer__name=user.str.head(1), buyer__email=user, sku=item, date=time),
    "a constant": export(user_id=pl.lit(1), customer_id=user, sku=item, date=time),
    "few accounts": export(user_id=pl.when(user == "c0").then(pl.lit(5)), email=user, sku=item, date=time),
    "an id for each order": export(customer_id="x" + order, customer_uuid=user, order=order, sku=item, date=time),
    "devices": export(
        user_id=pl.when(user < "c2").then(user).otherwise(pl.lit("(not set)")),
        client_id=pl.when(user < "c2").then("d" + user).otherwise(user),
        sku=item,
        date=time,
    ),
    "the earliest time": export(
        customer=user, sku=item, shipped_at=time + timedelta(days=2), placed_at=time, born_at=datetime(1990, 1, 1)
    ),
    "a date beside its time": export(customer=user, sku=item, date=time.dt.date(), seen_at=time),
    "a numbered date beside its time": export(
        customer=user, sku=item, date=time.dt.strftime("%Y%m%d"), event_timestamp=time.dt.epoch("us")
    ),
    "fields on the first line": export(
        order=order, customer=pl.when(first_line).then(user), date=pl.when(first_line).then(time), sku=item
    ),
    "NULL on the other lines": export(
        order=order,
        sku=item,
        **{
            label: pl.when(first_line).then(pl.col(label).cast(str)).otherwise(pl.lit("NULL"))
            for label in ("user", "time")
        },
    ),
    "one account for all sessions": export(id_user=0, session=user, sku=item, date=time),
    "the order's id too": export(
        **{label: pl.when(first_line).then(label) for label in ("order", "user", "time")}, sku=item
    ),
    "a place in a list": export(user=user, sku=item, date=time, position=pl.when(first_line).then(4)),
    "mixed units": export(user=user, sku=item, ts=time.dt.epoch("s") * 1000 ** (row_number % 4)),
    "dates among Unix times": export(
        user=user, sku=item, ts=pl.when(first_line).then(time.dt.epoch("ms")).otherwise(time.dt.strftime("%F %T"))
    ),
    "packed digits": export(user=user, sku=item, ts=time.dt.strftime("%Y%m%d%H%M%S")),
}


@pytest.mark.parametrize("kind", EXPORTS)
def test_columns_are_judged_by_their_values(write, kind):
    assert sales(thali.read_events(write(EXPORTS[kind].write_csv()))) == EXPECTED


def test_a_day_with_one_order_has_all_its_lines():
    frame = EXPORTS["the order's id too"]
    assert len(thali.read_events(frame[:3], like=thali.read_events(frame))) == 3


def test_ratings_and_baskets_are_judged_alike():
    frame = export(item_id=row_number, sku=item, customer=user, order=order, stars=line + 1)
    assert len(thali.read_ratings(frame).items) == len(thali.read_baskets(frame).items) == 7


def test_two_good_columns_that_disagree_are_refused():
    frame = export(user_id=row_number % 3, customer_id=user, sku=item)
    with pytest.raises(InputError, match=r"'user_id' or 'customer_id'.*user="):
        thali.read_events(frame)
    assert len(thali.read_events(frame, user="customer_id").users) == 8
    with pytest.warns(DataWarning, match="'product_id' or 'sku'"):
        assert len(thali.read_events(export(user=user, product_id=item < "TS-3", sku=item)).items) == 2


def test_what_only_describes_the_rows_is_no_user_or_item():
    with pytest.raises(InputError, match="'User' or 'Customer'"):
        thali.read_events(export(User=row_number % 3, Customer=user, sku=item))
    with pytest.raises(InputError, match="'item' numbers each order's lines"):
        thali.read_baskets(export(order=order, item=line + 1, material=item))
    with pytest.raises(InputError, match="user="):
        thali.read_events(export(artist=item < "TS-3", track=item, played_at=time))


@pytest.mark.parametrize("spelled", [time.dt.strftime("%F %R"), time.dt.strftime("%d %b %Y %R"), time.dt.epoch("s")])
def test_a_time_is_no_user(spelled):
    with pytest.raises(InputError, match="no user column"):
        thali.read_events(export(ended_at=spelled, track=item))


@pytest.mark.parametrize(
    "nobody", ["NULL", "null", "Guest", "(not set)", "\\N", "-1", "0", "0000", "NA", "Walk-in Customer"]
)
def test_a_placeholder_is_no_user(write, nobody):
    account = pl.when(user < "c2").then(pl.lit(nobody)).otherwise("90" + user.str.tail(1))
    path = write(export(customer=account, order=order, sku=item, stars=line).write_csv())
    log = thali.read_events(path)
    assert (len(log), len(log.users), int((log.user < 0).sum())) == (60, 6, 18)
    assert len(thali.read_ratings(path).users) == len(thali.read_baskets(path, basket="customer")) == 6
    assert len(thali.read_events(path, placeholders=()).users) == 7
    assert len(thali.read_events(path, placeholders=[nobody, 902]).users) == 5


def test_user_0_is_a_user_unless_it_is_plainly_many_people():
    number = user.str.tail(1).cast(pl.Int64)
    assert len(thali.read_events(export(user=number, order=order, sku=item)).users) == 8
    crowd = export(user=pl.when(number < 4).then(0).otherwise(number - 3), order=order, sku=item)
    assert thali.read_events(crowd).users.ids == (1, 2, 3, 4)
    few = export(user=pl.when(number < 3).then(0).otherwise(number % 2 + 1), order=order, sku=item, email=user)
    assert 0 in thali.read_events(few.with_columns(email=pl.col("user"))).users.ids
    ranked = (300 * np.random.default_rng(0).random(5000) ** 3).astype(int)
    assert 0 in thali.read_events({"user": ranked, "item": ranked[::-1]}).users.ids


def test_a_batch_s_guest_is_told_from_the_known_users():
    for first, n_users in (1, 1), (5000, 0):
        log = thali.read_events(export(user=first + row_number % 30, order=order, sku=item))
        assert len(thali.read_events([{"user": 0, "order": "o", "sku": "TS-1"}], like=log).users) == n_users


def test_a_placeholder_is_no_item_or_node():
    assert thali.read_baskets([["tea", "NULL"], ["jam", "undefined"]]).items.ids == ("jam", "tea")
    assert thali.read_links([("a", "b"), ("b", "NULL"), ("b", "c")]).nodes.ids == ("a", "b", "c")
    deleted = export(user=user, product_id=pl.when(first_line).then(0).otherwise(500 + row_number % 7))
    assert len(thali.read_events(deleted)) == 40


def test_whole_numbers_lose_the_point_that_a_blank_gave_them(write):
    log = thali.read_events(write("user,item,order\n17850.0,1.0,a\n,1.1,b\n"))
    assert (log.users.ids, log.items.ids) == (("17850",), ("1.0", "1.1"))
    assert log.users.encode([17850, "17850.0"]).tolist() == [0, 0]


@pytest.mark.parametrize(
    "status",
    [
        {"status": ("completed", "wc-cancelled")},
        {"Financial Status": ("partially_refunded", "refunded")},
        {"order_state": ("pending", "Payment failed")},
        {"Cancelled at": (None, "2026-03-01 10:00")},
        {"displayFinancialStatus": ("Paid", "PaymentFailed")},
        {"current_state": ("Delivered", "Payment error")},
        {"cancel_reason": (None, "customer")},
        {"is_refunded": ("false", "true")},
    ],
    ids=str,
)
def test_orders_that_came_to_nothing_are_no_sales(write, status):
    ((label, (good, bad)),) = status.items()
    column = pl.when(first_line).then(pl.when(user == "c1").then(pl.lit(bad)).otherwise(pl.lit(good)))
    path = write(export(order=order, user=user, sku=item, time=time, **{label: column}).write_csv())
    with pytest.warns(DataWarning, match="left out 9 rows of cancelled"):
        log = thali.read_events(path)
    assert sales(log) == [row for row in EXPECTED if row[0] != "c1"]
    assert sales(log.cancelled) == [row for row in EXPECTED if row[0] == "c1"]
    assert len(thali.read_baskets(path)) == 17
    assert len(thali.read_events(path, status=False)) == 60


def test_a_line_may_be_cancelled_alone_and_a_customer_s_status_is_not_an_order_s():
    alone = export(order=order, user=user, sku=item, cancelled=pl.when(row_number.is_in([0, 4])).then(True))
    assert len(thali.read_events(alone)) == 58
    assert len(thali.read_events(export(user=user, sku=item, membership_status=pl.lit("expired")))) == 60


def test_a_return_undoes_the_latest_purchases_before_it():
    rows = [("ann", "tea", 1, 2), ("ann", "tea", 2, 3), ("ann", "tea", 3, -4), ("ann", "tea", 4, 7)]
    rows += [("bob", "tea", 1, -2), ("bob", "tea", 2, 1), ("bob", "jam", 2, 1), ("bob", "jam", 2, -3)]
    log = thali.read_events(pl.DataFrame(rows, ["user", "item", "time", "quantity"], orient="row"))
    assert log.to_frame().rows() == [("ann", "tea", 1, 1), ("ann", "tea", 4, 7), ("bob", "tea", 2, 1)]
    assert log.returns.to_frame().rows() == [("bob", "tea", 1, 2), ("bob", "jam", 2, 2)]
    assert log.cancelled.to_frame().rows() == [("ann", "tea", 2, 3), ("ann", "tea", 3, 0), ("bob", "jam", 2, 1)]


def test_a_refund_undoes_a_purchase_and_leaves_a_view():
    columns = {"event": ["view", "Payment", "Refund", "cart", "cart"], "qty": [1, 1, -1, 1, -1], "time": range(5)}
    log = thali.read_events(pl.DataFrame(columns).with_columns(user=1, item=2))
    assert (log.kinds.ids, log.returns) == (("view",), None)
    assert thali.read_baskets({"order": [1, 1, 1], "item": list("aab"), "qty": [1, -1, 1]}).to_lists() == [["b"]]


@pytest.mark.parametrize(
    ("role", "names"),
    [
        ("purchase", "purchase|Order Completed|BUY|transaction|ecommerce_purchase|Placed Order|checkout_completed"),
        ("negative", "dislike|Thumbs-Down|notInterested|Order Refunded|returned|hide|remove_from_cart|Product Removed"),
        ("shown", "SHOWN|impression|view_item_list|Product List Viewed|ad_impression"),
        (None, "view|view_item|Product Viewed|add_to_cart|like|begin_checkout|Checkout Started|add_payment_info|"),
    ],
)
def test_kinds_have_their_usual_roles(role, names):
    assert {name: usual_role(name) for name in names.split("|")} == dict.fromkeys(names.split("|"), role)


def segment(who, when, number, skus):
    products = [{"product_id": sku, "name": f"The {sku}", "price": 2.5, "quantity": 2} for sku in skus]
    ids = {"userId": who} if who < "c4" else {"userId": None, "anonymousId": who}
    event = {"type": "track", "event": "Order Completed", "messageId": number, "timestamp": f"{when.isoformat()}Z"}
    details = {"properties": {"order_id": number, "products": products}, "context": {"device": {"type": "phone"}}}
    return event | ids | details


def big_query(who, when, number, skus):
    params = [{"key": "transaction_id", "value": {"string_value": number, "int_value": None}}]
    event = {"event_name": "purchase", "event_timestamp": int((when - datetime(1970, 1, 1)).total_seconds() * 1e6)}
    items = [{"item_id": sku, "item_name": f"The {sku}", "price": 2.5, "quantity": 2} for sku in skus]
    ids = {"user_id": None, "user_pseudo_id": who, "event_params": params}
    return event | ids | {"items": items, "device": {"type": "phone"}}


def measurement_protocol(who, when, number, skus):
    row = big_query(who, when, number, skus)
    event = {"name": "purchase", "params": {"transaction_id": number, "items": row["items"]}}
    return {"client_id": who, "timestamp_micros": row["event_timestamp"], "events": [event], "device": row["device"]}


def snowplow(who, when, number, skus):
    start = "com_snowplowanalytics_snowplow_ecommerce"
    return {
        **{"event_id": number, "domain_userid": who, "derived_tstamp": str(when), "event": "unstruct"},
        f"unstruct_event_{start}_snowplow_ecommerce_action_1": {"type": "transaction"},
        f"contexts_{start}_transaction_1": [{"transaction_id": number}],
        f"contexts_{start}_product_1": [{"id": sku, "name": f"The {sku}", "price": 2.5, "quantity": 2} for sku in skus],
        "device": {"type": "phone"},
    }


def self_describing(who, when, number, skus):
    def wrapped(name, data):
        return {"schema": f"iglu:com.snowplowanalytics.snowplow/{name}/jsonschema/1-0-0", "data": data}

    entities = [wrapped("product", {"id": sku, "name": f"The {sku}", "price": 2.5, "quantity": 2}) for sku in skus]
    return {
        **{"event_id": number, "domain_userid": who, "derived_tstamp": str(when), "device": {"type": "phone"}},
        "unstruct_event": wrapped("unstruct_event", wrapped("snowplow_ecommerce_action", {"type": "transaction"})),
        "contexts": wrapped("contexts", [*entities, wrapped("transaction", {"transaction_id": number})]),
    }


def shop_order(who, when, number, skus):
    lines = [{"id": f"{number}{sku}", "sku": sku, "title": f"The {sku}", "quantity": 2} for sku in skus]
    order = {
        "id": number,
        "created_at": str(when),
        "customer": {"id": who},
        "tax_lines": [{"a": 1}],
        "line_items": lines,
    }
    return order | {"device": {"type": "phone"}}


TRACKERS = [segment, big_query, measurement_protocol, snowplow, self_describing]


def nested(form):
    return [form(*row) for row in SALES.group_by("user", "time", "order", maintain_order=True).agg("item").rows()]


@pytest.mark.parametrize("form", [*TRACKERS, shop_order])
def test_nested_events_have_a_row_for_each_product(write, tmp_path, form):
    events = nested(form)
    sources = [write("\n".join(map(json.dumps, events)), "a.jsonl"), events, pd.DataFrame(events)]
    if form is not self_describing:
        pl.DataFrame(events, infer_schema_length=None).write_parquet(tmp_path / "a.parquet")
        sources.append(tmp_path / "a.parquet")
    for data in sources:
        log = thali.read_events(data, context=["device.type"])
        assert sales(log) == EXPECTED
        assert sales(log, ["basket", "weight", "device.type"])[0] == ("o0", 2, "phone")
        assert log.items.names[0] == "The TS-0"
    assert len(thali.read_baskets(sources[0])) == 20


def test_the_names_of_pages_do_not_displace_products_ids():
    pages = [{"type": "page", "anonymousId": "v", "timestamp": str(START), "properties": {"name": "Home"}}] * 30
    assert sales(thali.read_events(nested(segment) + pages)) == EXPECTED


def test_a_page_of_orders_and_lists_of_ids(write):
    assert sales(thali.read_events(write(json.dumps({"total": 20, "items": nested(shop_order)}), "a.json"))) == EXPECTED
    assert sales(thali.read_events(SALES.group_by("user", "time").agg(items="item"))) == EXPECTED


@pytest.mark.parametrize("form", TRACKERS)
def test_the_server_gets_the_same_rows(form):
    events = nested(form)
    reading = thali.read_events(events, context=["device.type"]).reading
    rows = tracked_rows(events[5], reading)
    assert is_tracked(events[5])
    assert [(row["user"], row["item"], row["line"]) for row in rows] == SALES[15:18].select(user, item, line).rows()
    assert {(usual_role(row["event"]), row["basket"], row["value"]) for row in rows} == {("purchase", "o5", 5)}
    assert rows[0]["context"] == {"device.type": "phone"}


def test_a_batch_shares_its_fields_and_a_page_view_has_no_item():
    page = {"type": "page", "anonymousId": "v", "userId": "ann", "properties": {"name": "Home"}}
    view = {"type": "track", "event": "Product Viewed", "anonymousId": "v", "properties": {"product_id": 7, "sku": "x"}}
    batch = {"batch": [page, view], "sentAt": "2026-01-01T00:00:00Z"}
    assert [(row["place"], row["user"], row["anonymous_id"], row["item"]) for row in tracked_rows(batch)] == [
        (0, "ann", "v", None),
        (1, "v", "v", 7),
    ]
    log = thali.read_events(batch, item="properties.sku")
    assert sales(log) == [("v", "x", datetime(2026, 1, 1))]
    assert tracked_rows(view, log.reading)[0]["item"] == "x"
    assert not is_tracked({"events": [{"user": "ann", "item": "tea"}]})
    assert not is_tracked([{"userId": 1, "movieId": 2, "type": "view"}])


@pytest.mark.parametrize(
    "spelled",
    [
        "Sun Feb 08 2026 06:57:53 GMT-0500 (Eastern Standard Time)",
        "2026-02-08 12:57:53.000000001 +0100 CET",
        "Feb 8, 2026 3:57:53 AM PST",
        "Sun, 08 Feb 2026 11:57:53 GMT",
        "February 8, 2026 at 11:57:53am",
        "2026-02-08 11:57:53 +0000 UTC m=+0.0123",
        "2026-02-08T12:57:53+01:00[Europe/Paris]",
        "2026-02-08 11:57:53,000",
        "20260208T115753Z",
        "Sun Feb  8 11:57:53 2026",
        "Sun Feb 08 06:57:53 EST 2026",
        "08/Feb/2026:11:57:53 +0000",
        "8th February 2026 11:57:53",
        "1770551873.0",
        Decimal("1770551873.000"),
    ],
)
def test_times_as_programs_spell_them(spelled):
    frame = pl.DataFrame({"user": [1], "item": [2], "time": [spelled]})
    assert thali.read_events(frame).time.to_list() == [START]


def test_a_year_that_could_be_at_either_end_is_never_guessed_in_silence():
    def last(*dates, **options):
        return thali.read_events({"user": dates, "item": dates, "date": dates}, **options).reading.facts["last date"]

    assert last("24.11.29", "24.12.02", "25.01.15") == last("29.11.24", "02.12.24", "15.01.25") == "2025-01-15"
    for dates in ["24.11.29"], ["24.11.29", "24.11.30"]:
        with pytest.raises(InputError, match="day_first="):
            last(*dates)
    assert (last("24.11.29", day_first=False), last("24.11.29", day_first=True)) == ("2024-11-29", "2029-11-24")
    with pytest.warns(DataWarning, match="year last"):
        assert last("28.11.24", "29.11.24") == "2024-11-29"


def test_a_graph_s_opening_comment_and_typed_labels(write):
    assert thali.read_links(write("% bip unweighted\n% 3 2 2\n1 1\n1 2\n2 1\n")).n_nodes == 4
    assert thali.read_links(write("% asym unweighted\n1 2\n2 1\n")).directed
    triples = write("head_id:token\trelation_id:token\ttail_id:token\na\tknows\tb\n")
    assert thali.read_links(triples).relations.ids == ("knows",)


def test_a_folder_s_parts_may_have_any_names_but_not_a_table_s_log(tmp_path):
    for at, name in enumerate(["000001_0", "b.parquet.gzip", "c.parquet"]):
        SALES[at::3].write_parquet(tmp_path / name)
    (tmp_path / "_SUCCESS").touch()
    assert sales(thali.read_events(tmp_path)) == EXPECTED
    (tmp_path / "_delta_log").mkdir()
    with pytest.raises(InputError, match="Delta Lake"):
        thali.read_events(tmp_path)


def test_pandas_and_scipy_keep_their_meanings():
    frame = SALES.select("user", "item", seen=time).to_pandas()
    frame["seen"] = frame["seen"].dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")
    log = thali.read_events(frame.assign(duration=pd.Timedelta(minutes=2)))
    assert (sales(log), log.weight[0]) == (EXPECTED, 120)
    assert len(thali.read_ratings([(1, 2, 3), (1, 3, pd.NA)])) == 1
    assert len(thali.read_ratings(np.ma.masked_equal([[1, 2, 3], [1, 3, 9]], 9))) == 1
    assert len(thali.read_ratings(sparse.bsr_array([[0, 2], [0, 0]], blocksize=(2, 2)))) == 1
