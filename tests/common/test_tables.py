import numpy as np
import pytest

from armloop.common import tables
from armloop.common.errors import InputError
from armloop.common.tables import read_table

VALUES = [[0, 0.5, -1.25], [1, 1.5, 2e-3], [2, 3, 4]]


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "table.csv").write_bytes(text.encode())
        return read_table("table.csv")

    return read


@pytest.mark.parametrize(
    "text",
    [
        "time,x,y\n0,0.5,-1.25\n1,1.5,2e-3\n2,3,4\n",
        "\ufeffTime (s);X [m];Y\r\n0;0,5;-1,25\r\n;;\r\n1;1,5;2E-3\r\n2;3;4",
        "time\tx\ty\r0\t,5\t−1,25\r1\t1,5\t0,002\r2\t3\t4\r",
        'Waypoints, 2 May\n\n"time","x","y"\n"0","0,5","-1,25"\n1,"1,5","0,002"\n2,3,4\n\n',
        "sep=,\nrate,100\ntime, x, y,\n0, .5, -1.25,\n# a pause\n+1, 1.5, 0.002,\n2., 3, 4,\n",
        "# time x y\n0  0.5 -1.25\n1  1.5  0.002\n2  3    4\n",
        "time,x,y\ns,m,m\n0,0.5,-1.25\n1,1.5,2e-3\n2,3,4\n",
        ",time,x,y,remark\n,0,0.5,-1.25,start\n,1,1.5,2e-3\n,2,3,4,the end\n",
    ],
)
def test_every_way_of_saving_gives_the_same_table(read, text):
    table = read(text)
    assert table.values.tolist() == VALUES
    assert [table.find(name) for name in ("time", "x", "y", "z")] == [0, 1, 2, None]


@pytest.mark.parametrize("title", ["", "My waypoints\n", "My waypoints,,\n", "# made by hand, in a hurry\n"])
def test_a_table_needs_no_header(read, title):
    table = read(title + "0,0.5,-1.25\n1,1.5,2e-3\n2,3,4\n")
    assert (table.columns, table.values.tolist(), table.unit(0)) == ((), VALUES, "")


def test_a_row_of_units_may_repeat_or_leave_out_those_in_the_names(read):
    table = read("time [ms],elbow (deg),wrist,grip\nms,-,degrees,%\n0,1,2,3\n")
    assert [table.unit(table.find(name)) for name in ("time", "elbow", "wrist", "grip")] == [
        "ms",
        "deg",
        "degrees",
        "%",
    ]


def test_joints_may_be_named_by_number(read):
    assert read("time,1,2\n0,0.5,-1.25\n").columns == ("time", "1", "2")


def test_columns_are_found_loosely_and_keep_their_unit(read):
    table = read("Shoulder Pan (DEG),x,X [mm]\n1,2,3\n")
    assert [table.find(name) for name in ("shoulder_pan", "X", "elbow")] == [0, 2, None]
    assert list(map(table.unit, range(3))) == ["deg", "", "mm"]
    with pytest.raises(InputError, match="2 columns named 'x'"):
        read("x,x\n1,2\n").find("x")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,2\n\n3,NaN\n", "line 3: column 2 holds nan"),
        ("y\n1e999\n", "line 2: column 1 holds inf"),
        ("x,y,z\n1,,3\n4,5,6\n", "line 2: '' is not a number"),
        ("x,y\n1,2o\n3,4\n5,6\n", "line 2: '2o' is not a number"),
        ("x,y,z\n1,o,\n3,4,5\n5,6,7\n", "line 2"),
        ("1,2o,3\n4,5,6\n7,8,9\n", "line 1: '2o' is not a number"),
        ("x,y\n1,2\n#N/A,4\n", "line 3: '#N/A'"),
        ("x,y\n1,2\n3,4\n5\n", "line 4: it has 1 values"),
        ("x,y\n0,5,1,5\n2,5,3,5\n", "header has 2 names, and the rows have 4"),
        ("x;y\n1.234;0,5\n", "line 2: the file mixes points and commas"),
        ("x,y,z\n1,2 mm,3\n4,5 mm,6\n", "line 2: '2 mm' is not a number"),
        ('x,y\n900,5\n"1,000",6\n', "line 3: 1,000 may mean 1000 or 1.000"),
        ("time [ms],x\ns,m\n1,2\n", "line 2: the column 'time .ms.' is given the unit 's' too"),
        ("x,y\n", "no rows of numbers"),
        ("", "no rows of numbers"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_line(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


@pytest.mark.parametrize("time", ["2027-01-04T10:00:0{}", "0:00:0{}"])
def test_a_mistake_in_the_first_row_of_a_log_with_clock_times_is_not_taken_for_its_header(read, time):
    rows = "".join(f"{time.format(i)},{cell},0.5\n" for i, cell in enumerate(["n/a", "0.1", "0.2"]))
    with pytest.raises(InputError, match="line 2: 'n/a' is not a number"):
        read("time,x,y\n" + rows)


def test_a_column_that_is_not_finite_is_refused_only_to_who_asks_for_it(read):
    table = read("x,Y [m],z\n1,2,3\n\n4,NaN,6\n")
    assert (table.values.tolist(), table.find("z")) == ([[1, 3], [4, 6]], 1)
    with pytest.raises(InputError, match="line 4: column 2 holds nan"):
        table.find("y", "z")


def test_a_long_table_is_exact_and_a_huge_one_is_refused(monkeypatch):
    values = np.random.default_rng(0).normal(size=(1000, 3))
    np.savetxt("table.csv", values, delimiter=",", header="x,y,z")
    assert np.array_equal(read_table("table.csv").values, values)
    monkeypatch.setattr(tables, "MAX_TABLE_BYTES", 1000)
    with pytest.raises(InputError, match="limit is 1,000"):
        read_table("table.csv")
