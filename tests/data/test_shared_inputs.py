import json

import pytest

import thali


@pytest.mark.filterwarnings("ignore::thali.DataWarning")
def test_the_collected_files_read_as_expected(real_data):
    folder = real_data.parent / "inputs"
    if not folder.is_dir():
        pytest.skip("there is no folder of collected inputs beside the real data")
    for name, case in json.loads((folder / "expected.json").read_text(encoding="utf-8")).items():
        task = name.partition("-")[0]
        read = getattr(thali, f"read_{task}")
        if "error_mentions" in case:
            with pytest.raises(thali.InputError) as caught:
                read(folder / name)
            assert all(word in str(caught.value) for word in case["error_mentions"]), name
            continue
        data = read(folder / name, **case.get("options", {}))
        rows = data.to_lists() if task == "baskets" else data.to_frame()[:, :3].rows()
        form = list if task == "ratings" or "options" in case else sorted
        assert sorted(map(form, rows)) == sorted(map(form, case["reads_as"])), name
