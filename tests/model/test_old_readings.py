from thali.data.events import read_events
from thali.data.reading import Like, Reading
from thali.model.migrations import _account_from_format_2
from thali.model.records import restore


def test_old_notes_lose_their_examples_and_old_guesses_become_choices():
    notes = ["a.csv: left out 2 rows (the first is line 5: 'ann (UK)', 'tea'). If not, pass header=False."]
    facts = {"columns": "user = Email, item = Name, long, time = column_3"}
    account = _account_from_format_2(
        {"reading": {"facts": facts, "notes": notes}, "notes": ["No row for 2 ids (5, 7)."]}
    )
    assert account["reading"]["notes"] + account["notes"] == ["a.csv: left out 2 rows.", "No row for 2 ids."]
    assert account["reading"]["choices"] == [["user", "Email"], ["item", "Name, long"]]


def test_an_old_fit_to_a_file_with_no_header_reads_later_files_by_the_same_positions(write):
    reading = {"$record": "Reading", "facts": {"columns": "user = column_2, item = column_1"}, "notes": []}
    reading = _account_from_format_2({"reading": reading, "notes": []})["reading"]
    log = read_events(write("tea,ann\njam,bob\n"), like=Like(restore(reading, Reading)))
    assert (log.users.ids, log.items.ids) == (("ann", "bob"), ("jam", "tea"))
