from thali.model.migrations import _account_from_format_2


def test_old_notes_lose_their_examples_and_old_guesses_become_choices():
    notes = ["a.csv: left out 2 rows (the first is line 5: 'ann (UK)', 'tea'). If not, pass header=False."]
    facts = {"columns": "user = Email, item = Name, long, time = column_3"}
    account = _account_from_format_2(
        {"reading": {"facts": facts, "notes": notes}, "notes": ["No row for 2 ids (5, 7)."]}
    )
    assert account["reading"]["notes"] + account["notes"] == ["a.csv: left out 2 rows.", "No row for 2 ids."]
    assert account["reading"]["choices"] == [["user", "Email"], ["item", "Name, long"]]
