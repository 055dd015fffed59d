import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from formats.errors import UnreadableFile
from formats.inventory import read_inventory
from launchers.inventory import Health, NodeReport

SAME_CLUSTER = {
    "pipes": """\
STATE|GRES_USED|NODELIST|GRES|REASON
mix-|gpu:a40:1(IDX:0)|g[1-2]|gpu:a40:4(S:0,1)|none
drng|gpu:0|g3|gpu:2|fan | psu
idle~|(null)|c1|(null)|none|
""",
    "sinfo -Nl with partitions": """\
Mon Mar  3 09:15:00 2025
NODELIST   NODES PARTITION       STATE REASON               GRES
g1             1     main*       mixed none                 gpu:a40:4
g1             1      long       mixed none                 gpu:a40:4
g2             1     main*        idle none                 gpu:a40:4
g3             1     main*    draining fan is too slow      gpu:2
c1             1       cpu        idle none                 (null)
""",
    "empty cells and an empty partition": """\
PARTITION AVAIL  NODES RESERVATION  STATE GRES      NODELIST
main*        up      2 course        resv gpu:a40:4 g[1-2]
main*        up      1              drain gpu:2     g3
old        down      1               idle (null)    c1
new          up      0                n/a (null)
""",
    "touching columns and cut headings": """\
HOSTNAMGRES     STATEAVAIL_FE
g1     gpu:a40:4alloca40,ib
g2     gpu:a40:4idle a40,ib
g3     gpu:2    drain(null)
c1     (null)   idle (null)
""",
    "single spaces": """\
NODELIST REASON GRES STATE
g[1-2] none gpu:a40:4 idle
g3 fan is down gpu:2 drain
c1 none (null) idle
""",
    "a title, and only some widths fixed": """\
Cluster nodes
NODELIST    STATE GRES REASON
g[1-2]      alloc gpu:04 none
g3          drain gpu:2 bad fan
c1          alloc (null) none
""",
    "saved by a spreadsheet": """\
Our nodes,,
Nodelist,Gres,State
"g1,g2","gpu:a40:4,nic:1",idle
,,
g3,gpu:2,drain
c1,(null),idle
""",
    "tabs, sorted": "c1\t(null)\tidle\ng[1-2]\tgpu:a40:4\tidle\nNODELIST\tGRES\tSTATE\ng3\tgpu:2\tdrain\n",
    "no header, pipes": """\
Our nodes|||||
a40|up|gpu:a40:1|g1|gpu:a40:4|mix
a40|up|gpu:a40:0|g2|gpu:a40:4|idle
t4|down|gpu:0|g3|gpu:2|drain
t4|down|(null)|c1|(null)|idle
""",
    "no header, a reason in the middle": """\
main* 2 idle  none            gpu:a40:4(S:0,1) g[1-2]
main* 1 drain fan is down now gpu:2            g3
cpu   1 idle  none            (null)           c1
""",
    "no header, a reason before the names": """\
gpu:a40:4 idle none 64 main g[1-2]
gpu:2 drain fan needs care 64 main g3
(null) idle none 64 long c1
""",
    "no header, commas": "g[1,2],gpu:a40:4(S:0,1),idle\ng3,gpu:2,drain\nc1,(null),idle\n",
}


def read(text):
    return read_inventory(text.encode())


@pytest.mark.parametrize("layout", SAME_CLUSTER)
def test_every_layout_gives_the_same_nodes(layout):
    assert {(node.name, node.gpus, node.health) for node in read(SAME_CLUSTER[layout]).nodes} == {
        ("g1", 4, Health.HEALTHY),
        ("g2", 4, Health.HEALTHY),
        ("g3", 2, Health.DRAINING),
        ("c1", 0, Health.HEALTHY),
    }


def test_the_recommended_columns_fill_in_the_whole_node():
    table = "NODELIST|STATE|GRES|CPUS|MEMORY|AVAIL_FEATURES|REASON\ng1|down*|gpu:l4:2|48|96000|rack3|no link\n"
    assert read(table).nodes == (
        NodeReport("g1", 2, "l4", 48_000, 96_000, Health.DOWN, "no link", rack="rack3", labels={"rack3": "true"}),
    )


def test_figures_of_a_group_of_unequal_nodes_stay_unknown():
    node = read("NODELIST GRES STATE CPUS(A/I/O/T) MEMORY\ng[1-2] gpu:1 idle 0/96/0/96 1000+\n").nodes[0]
    assert (node.cpu_millis, node.memory_mib) == (None, None)


@pytest.mark.parametrize(
    ("table", "warning"),
    [
        ("NODELIST GRES\ng1 gpu:1\n", "no STATE column"),
        ("idle g1 gpu:1\n", "column 2 is read as node names and column 3 as GRES"),
        ("NODELIST GRES  STATE\nlong-namegpu:1 idle\n", "line 2: the column of node names is full"),
        (SAME_CLUSTER["touching columns and cut headings"], "line 2: the column of GRES is full"),
    ],
)
def test_what_had_to_be_assumed_is_said(table, warning):
    assert warning in read(table).warnings[0]


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("PARTITION AVAIL TIMELIMIT NODES STATE NODELIST\nmain* up infinite 2 idle g[1-2]\n", "no GRES column.*run"),
        ("main* up infinite 2 idle g[1-2]\n", "no GRES column"),
        ("NODELIST GRES_USED\ng1 gpu:1\n", "no GRES column"),
        ("g1 idle gpu:a40:1(IDX:0)\n", "no GRES column"),
        ("PARTITION GRES NODES\nmain gpu:4 2\n", "no column of node names"),
        ("NODELIST|GRES|STATE\n", "lists no nodes"),
        ("NODELIST|GRES|STATE\ng1|gpu:4|idle\ng2|gpu:4", "line 3: the row is cut short"),
        ("g1|gpu:4|idle\ng2|gpu:4", "line 2: the row is cut short"),
        ("NODELIST|STATE|GRES\ng1|idle|gpu:a4", "line 2: the GRES 'gpu:a4' is cut short"),
        ("NODELIST GRES     STATE\ng1       gpu:teslaidle\n", "line 2: the GRES 'gpu:tesla' is cut short"),
        ("NODELIST STATE GRES\ng1       idle  gpu:4\ng2       idle", "line 3: the GRES '' is cut short"),
        ("NODELIST GRES  STATE\ng[01-04,0gpu:4 idle\n", "line 2: the host list .* cut short"),
        ("NODELIST NODES GRES\ng1,g2 3 gpu:4\n", "counts 3 nodes but 'g1,g2' names 2"),
        ("NODELIST GRES\ng1 gpu:4\ng[1-2] gpu:8\n", "line 3: g1 is listed again with different GPU counts"),
        ("x1 y1 gpu:4 idle\nx2 y2 gpu:4 idle\n", "columns 1 and 2 could each be the node names"),
        ("g1 gpu:4 idle\ng2 gpu:4 sleepy\n", "line 2: 'sleepy' is not a Slurm node state"),
        ("NODELIST GRES\na[1-30000] gpu:1\nb[1-30000] gpu:1\n", "more than 50,000 nodes"),
    ],
)
def test_a_table_that_would_need_guessing_is_refused(table, cause):
    with pytest.raises(UnreadableFile, match=cause):
        read(table)


STATES = {"idle": Health.HEALTHY, "mix-": Health.HEALTHY, "drained": Health.DRAINING, "alloc*": Health.DOWN}


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    nodes=st.lists(st.tuples(st.integers(1, 16), st.sampled_from(sorted(STATES))), min_size=1, max_size=5),
    optional=st.sets(st.sampled_from(["PARTITION", "CPUS", "REASON", "GRES_USED", "AVAIL", "AVAIL_FEATURES"])),
    layout=st.sampled_from(["pipes", "spaces", "left", "right"]),
    header=st.booleans(),
    data=st.data(),
)
def test_any_choice_and_order_of_columns_gives_back_the_nodes(nodes, optional, layout, header, data):
    headings = data.draw(st.permutations(["NODELIST", "GRES", "STATE", *sorted(optional)]))
    rows = [
        {
            "NODELIST": f"n{number:02}",
            "GRES": f"gpu:h100:{gpus}(S:0,1)",
            "STATE": state,
            "PARTITION": partition,
            "CPUS": "64",
            "REASON": "none" if STATES[state] is Health.HEALTHY else "fan needs care",
            "GRES_USED": f"gpu:h100:{gpus // 2}",
            "AVAIL": "up",
            "AVAIL_FEATURES": "h100,ib",
        }
        for number, (gpus, state) in enumerate(nodes)
        for partition in ("main", "long")
    ]
    table = [headings] * header + [[row[heading] for heading in headings] for row in rows]
    cell = {"pipes": "{}|", "spaces": "{} ", "left": "{:<22}", "right": "{:>22}"}[layout]
    inventory = read("".join("".join(map(cell.format, row)) + "\n" for row in table))
    assert [(node.name, node.gpus, node.health) for node in inventory.nodes] == [
        (f"n{number:02}", gpus, STATES[state]) for number, (gpus, state) in enumerate(nodes)
    ]
