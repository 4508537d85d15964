import subprocess
import sys

from thali.data.files import replacing


def test_a_killed_writers_draft_is_removed_and_a_live_ones_is_not(tmp_path):
    path = tmp_path / "model[1].thali"
    program = f"""if True:
        from thali.data.files import replacing
        with replacing({str(path)!r}) as file:
            print(flush=True)
            input()
    """
    with subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        with replacing(path) as file:
            file.write(b"first")
        assert len(list(tmp_path.glob(".*.part"))) == 1
        writer.kill()
        writer.wait()
    (download := tmp_path / f".{path.name}.download.part").touch()
    with replacing(path) as file:
        file.write(b"second")
    assert (set(tmp_path.iterdir()), path.read_bytes()) == ({path, download}, b"second")
