from concurrent.futures import ThreadPoolExecutor

from kombu import Connection

from portal.runtime.broker import Transport


def connect(folder):
    folders = dict.fromkeys(["data_folder_in", "data_folder_out", "control_folder"], str(folder))
    return Connection(transport=Transport, transport_options=folders | {"polling_interval": 0})


def test_a_reader_that_races_the_writer_gets_every_message_whole_and_in_order(tmp_path):
    def write():
        with connect(tmp_path) as connection:
            queue = connection.SimpleQueue("work")
            for number in range(300):
                queue.put({"number": number, "padding": "x" * 20_000})

    with ThreadPoolExecutor() as pool, connect(tmp_path) as connection:
        queue = connection.SimpleQueue("work", no_ack=True)
        writing = pool.submit(write)
        assert [queue.get(timeout=30).payload["number"] for _ in range(300)] == list(range(300))
        writing.result()


def test_a_message_that_a_power_cut_emptied_is_dropped(tmp_path):
    (tmp_path / "0-cut.other.msg").touch()
    with connect(tmp_path) as connection:
        queue = connection.SimpleQueue("other", no_ack=True)
        queue.put("next")
        assert queue.get(timeout=30).payload == "next"
