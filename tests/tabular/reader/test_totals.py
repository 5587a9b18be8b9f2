from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import ncjax

DATA = Path(__file__).parent / "data"
CLEAN = pd.read_csv(DATA / "total-unlabelled.csv", nrows=24)
HEADER, *LINES = CLEAN.to_csv(index=False, lineterminator="\n").splitlines(keepends=True)
EAST, WEST = "".join(LINES[:12]), "".join(LINES[12:])


@pytest.mark.parametrize(
    ("name", "rows"),
    [
        ("total-unlabelled", "26"),
        ("total-then-note", "26, 27"),
        ("subtotals", "14, 27"),
        ("legend-below", "27, 28, 29"),
    ],
)
def test_totals_and_notes_are_left_out_and_named(name, rows):
    with pytest.warns(UserWarning, match=f"totals or notes, in rows? {rows}$"):
        assert_frame_equal(ncjax.read_table(DATA / f"{name}.csv"), CLEAN)


@pytest.mark.parametrize(
    ("between", "below"),
    [
        ("", "Alle Lager,547,1067.3\n"),
        ("", ',547,"1,067.30"\n'),
        ("", ",,1067\n"),
        ("", ",547,44.5\n"),
        ("", "\n,547,1067.3\nPrices exclude tax,,\n"),
        ("", "Source: the depots,,\n"),
        ("", "\nExported by the office,,\n"),
        (",281,542.7\n", ",266,524.6\n,547,1067.3\n"),
        ("east Total,281,542.7\n\n", "west Total,266,524.6\n\nGrand Total,547,1067.3\n"),
        ("Zwischensumme,281,542.7\n", "Zwischensumme,266,524.6\n"),
    ],
)
def test_other_totals_and_notes(between, below, read):
    content = HEADER + EAST + between + WEST + below
    assert_frame_equal(read(content), CLEAN)
    assert read(content, columns=["price"], text=["price"]).shape == (24, 1)
    german = content.replace('"1,067.30"', "1067.3").replace(",", ";").replace(".", ",")
    assert_frame_equal(read(german), CLEAN)


def test_a_total_below_a_column_of_numbers_or_dates(read):
    for first in (range(2000, 2024), pd.date_range("2024-01-01", periods=24).as_unit("us")):
        table = CLEAN.assign(depot=first)
        assert_frame_equal(read(table.to_csv(index=False) + "Total,547,1067.3\n"), table)


@pytest.mark.parametrize(
    ("between", "below", "rows"),
    [
        ("", "Total,500,1000\nPrices exclude tax,,\n", [26]),
        ("", "Average,22.8,44.5\nTotal,547,1067.3\n", [26, 27]),
        ("", "Mean,22.8,44.5\nSD,3.1,7.2\n", [26, 27]),
        ("", "Mean,22.8,44.5\nSD,3.1,7.2\nSEM,0.6,1.5\nN,24,24\n", [26, 27, 28, 29]),
        ("", "Min,2,4.5\nMax,40,90\nRange,38,85.5\n", [26, 27, 28]),
        ("east subtotal,200,500\n", "west subtotal,266,524.6\n", [14, 27]),
    ],
)
def test_a_labelled_row_that_does_not_add_up_is_the_users_to_judge(between, below, rows, read):
    content = HEADER + EAST + between + WEST + below
    with pytest.raises(ValueError, match=f"starts with .*--skip-rows {' '.join(map(str, rows))} .*--text 'depot'"):
        read(content)
    assert_frame_equal(read(content, skip_rows=rows), CLEAN)


@pytest.mark.parametrize(
    "body",
    [
        EAST + "Total Recall,5,20.5\n" + WEST,
        EAST + WEST + "\nwest,,\n",
        EAST + "\n" + "north,,\n" * 40,
        (EAST + WEST + "north,,\n").replace("\n", "\n\n"),
        "a,1,1\nb,1,0\nc,1,2\n,3,3\n",
        "".join(f"x,{2**i},{i}\n" for i in range(14)),
    ],
    ids=["a name", "no numbers", "many with none", "double spaced", "small counts", "doubling"],
)
def test_data_that_resembles_them_stays(body, read):
    assert len(read(HEADER + body)) == body.count(",") // 2


def test_a_labelled_row_that_ends_each_group_is_the_users_to_judge(read):
    with pytest.raises(ValueError, match="row 14 starts with 'Mean': pass --skip-rows 14 27 "):
        read(HEADER + EAST + "Mean,23,45\n" + WEST + "Mean,22,44\n")
    assert len(read("rating,n\n" + "Good,3\nPoor,5\nAverage,4\n" * 9)) == 27


@pytest.mark.parametrize("label", ["", "Total", "All depots"])
def test_a_total_above_the_rows(label, read):
    assert_frame_equal(read(HEADER + f"{label},547,1067.3\n" + EAST + WEST), CLEAN)


@pytest.mark.parametrize("amounts", [[12.5, 80.25, 7.1], [950.4, -900.15, 31.2, -4.4] * 5], ids=["short", "signed"])
def test_an_exact_total_needs_no_label_and_need_not_stand_out(amounts, read):
    rows = "".join(f"x,{amount}\n" for amount in amounts)
    assert read(f"item,amount\n{rows},{sum(amounts):.2f}\n").amount.tolist() == amounts


@pytest.mark.parametrize("ids", ["c8 c9 c10 c11 note-12", "Ann Bob Cy Di Ed", "7f3a a9c1 7f3a 99b2 0e4d"])
def test_last_rows_with_an_id_and_nothing_else_are_data(ids, read):
    lines = [f"{name},{i}.5,7\n" if i < 3 else f"\n{name},,\n" for i, name in enumerate(ids.split())]
    assert read("id,a,b\n" + "".join(lines) + "\nExported by the office,,\n").id.tolist() == ids.split()


def test_random_tables_lose_no_row(read):
    rng = np.random.default_rng(0)
    for n_rows in range(4, 40):
        counts = rng.poisson(rng.uniform(0.2, 3), (n_rows, 2))
        table = pd.DataFrame({"k": rng.choice(["a", "b", ""], n_rows), "u": counts[:, 0], "v": counts[:, 1]})
        assert len(read(table.to_csv(index=False))) == n_rows


def groups(n_groups, size, label, n_in_a_region=None):
    """The amounts, and a file of them with each group's total, and any region's."""
    amounts, lines = np.random.default_rng(0).integers(0, 60, (n_groups, size)), ["shop,sold\n"]
    for i, group in enumerate(amounts):
        lines += [*(f"s{i},{amount}\n" for amount in group), f"{label},{group.sum()}\n"]
        if n_in_a_region and (i + 1) % n_in_a_region == 0:
            lines.append(f"Region total,{amounts[i + 1 - n_in_a_region : i + 1].sum()}\n")
    return amounts.ravel().tolist(), "".join(lines)


@pytest.mark.parametrize(
    "shape",
    [(5001, 3, "Total"), (5001, 2, ""), (3000, 2, "Total"), (15, 2, ""), (4, 1, "Total"), (600, 2, "Total", 100)],
)
def test_any_number_of_groups_lose_their_totals_with_a_short_message(shape, saved):
    amounts, content = groups(*shape)
    with pytest.warns(UserWarning, match="left out totals") as warned:
        assert ncjax.read_table(saved(content)).sold.tolist() == amounts
    assert len(str(warned[0].message)) < 150


def test_a_common_name_that_seldom_adds_up_is_data_and_is_named_briefly(saved):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"brand": rng.choice(["Total", "Shell", "Esso"], 18_000), "litres": rng.integers(900, size=18_000)}
    )
    with pytest.warns(
        UserWarning, match=r"starts with 'Total': mend or delete those that do not add up(, \d+){10} and [\d,]+ more,"
    ):
        assert len(ncjax.read_table(saved(table.to_csv(index=False)))) == 18_000


def test_too_many_notes_to_leave_out_are_pointed_out(saved):
    with pytest.warns(UserWarning, match="the last 31 rows have no numbers"):
        ncjax.read_table(saved(HEADER + EAST + WEST + "\n" + "A note,,\n" * 31))


@pytest.mark.parametrize("label", ["", "Total"])
@pytest.mark.parametrize("n_in_2020", [0, 101, 201])
def test_a_repeated_year_makes_no_total(n_in_2020, label, read):
    table = pd.DataFrame(
        {
            "arm": ["treated", label] * 100 + ["treated"] * 2,
            "year": 2020 + (np.arange(202) >= n_in_2020),
            "reading": np.random.default_rng(0).uniform(10, 90, 202).round(2),
        }
    )
    assert len(read(table.to_csv(index=False))) == 202
    assert len(read(table.drop(200).assign(depth=np.arange(201) // 2).to_csv(index=False))) == 201


def test_visits_that_add_up_alike_for_every_patient_are_data(read):
    body = "".join(f"{['booked', 'booked', ''][i % 3]},{i % 3 + 1},2021,1,7\n" for i in range(60))
    assert len(read("next,visit,year,ward,floor\n" + body)) == 60


def test_a_sum_beside_numbers_that_sum_up_nothing_is_data(read):
    rng, body = np.random.default_rng(0), ""
    for amounts in rng.integers(100, 900, (30, 3)):
        for item, amount, account in zip([*"abc", ""], [*amounts, amounts.sum()], [41, 42, 43, 10], strict=True):
            body += f"{item},{amount},{account},{rng.integers(1, 9)},{rng.integers(1, 99)}\n"
    assert len(read("item,amount,account,till,clerk\n" + body)) == 120


def test_a_common_name_is_data_beside_a_column_that_is_mostly_zero(read):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "operation": [*rng.choice(["Total", "Partial"], 499, p=[0.3, 0.7]), "Partial"],
            "smoker": rng.binomial(1, 0.2, 500),
            "age": rng.integers(50, 90, 500),
        }
    )
    assert len(read(table.to_csv(index=False))) == 500


@pytest.mark.parametrize(
    "body",
    [
        "Partial,0\nPartial,0\nPartial,0\nTotal,0\nPartial,0\nTotal,0\nPartial,1\nPartial,0\n",
        "Partial,61.5\nPartial,72.3\nPartial,55.1\nTotal,80.2\nTotal,\nPartial,66.4\nTotal,47.9\nPartial,58.8\n",
    ],
    ids=["zeros", "a blank"],
)
def test_a_common_name_with_nothing_to_sum_is_data(body, read):
    assert len(read("operation,outcome\n" + body)) == 8


def test_a_row_with_no_label_that_follows_a_total_is_data(read):
    _, content = groups(30, 3, "")
    assert len(read(content.replace("\ns7,", "\n,0\ns7,", 1))) == 91


def test_a_grand_total_with_no_label_may_average_most_columns(read):
    body = "A,10.25,1,5,9\nB,25.5,2,6,8\nC,40,3,7,7\nTotal,75.75,2,6,8\nD,7.1,1,2,3\nE,9.3,3,4,5\nTotal,16.4,2,3,4\n"
    assert read(f"region,sold,a,b,c\n{body},92.15,2,4.8,6.4\n").region.tolist() == list("ABCDE")


def test_among_few_groups_a_total_of_zero_beside_a_year_is_the_users_to_judge(read):
    content = "region,sold,year\nA,10,2021\nB,25,2021\nTotal,35,2021\nC,0,2021\nD,0,2021\nTotal,0,2021\n"
    with pytest.raises(ValueError, match="pass --skip-rows 4 7 "):
        read(content)
    assert read(content, skip_rows=[4, 7]).region.tolist() == list("ABCD")


def test_a_total_with_no_label_may_repeat_a_last_group_of_one_row(read):
    body = "A,380,286\nB,430,87\nC,3,10\n,813,383\nD,477,312\n,477,312\n"
    assert read("name,a,b\n" + body).name.tolist() == list("ABCD")
    assert len(read("name,a,b\n" + body.replace(",813,383", "Total Recall,5,6"))) == 6


def test_a_zero_alone_makes_no_total(read):
    films = "Alien,0,104.9\nBrazil,0,9.9\nHeat,0,187.4\nTotal Recall,0,261.3\nUp,2,735.1\nJaws,3,476.5\n"
    with pytest.raises(ValueError, match="row 5 starts with 'Total Recall'"):
        read(f"film,oscars,gross\n{films}Total,5,\n")


@pytest.mark.parametrize("label", ["", "Total"])
@pytest.mark.parametrize("sizes", [[5] * 30, [1, 1, 1, 1, 3] * 20, [5] * 5], ids=["many", "mostly of one", "few"])
def test_groups_may_sum_one_column_and_average_the_others(sizes, label, read):
    rng, body, sold = np.random.default_rng(0), "", 0
    for size in sizes:
        rows = rng.integers(10, 90, (size, 4))
        sold += rows[:, 0].sum()
        body += "".join("north,{},{},{},{}\n".format(*row) for row in rows)
        body += "{},{},{:.1f},{:.1f},{:.1f}\n".format(label, rows[:, 0].sum(), *rows[:, 1:].mean(0))
    body += f"north,0,20,20,20\nnorth,0,30,30,30\n{label},0,25,25,25\n{label},{sold},50,50,50\n"
    assert read("region,sold,price,discount,rating\n" + body).region.tolist() == ["north"] * (sum(sizes) + 2)


@pytest.mark.parametrize(
    "body",
    [
        "A,10,1.5\nB,25,2.5\nC,40,3\nD,7,1\nSubtotal,82,2\nGrand Total,82,2\n",
        "A,10,2021\nB,25,2021\nTotal,35,2021\nC,0,2021\nD,30,2021\nTotal,30,2021\n",
        "A,120,4.25\nB,340,3.75\nC,210,4.12\nTotal,670,4.0\nD,455,4.46\nTotal,455,4.5\n",
        "A,0,1.5\nB,0,2.5\nC,0,3\nD,7,5\nTotal,7,3\n",
        "A,10,1\nB,25,2\nC,5,1\nTotal,40,4\nD,0,0\nTotal,0,0\n",
    ],
)
def test_a_total_may_equal_the_row_above_it_or_be_zero(body, read):
    assert read("region,sold,other\n" + body).region.tolist() == list("ABCD")


@pytest.mark.parametrize(
    ("foot", "n_kept"),
    [
        ("All shops,4780 / Min,100 / Max,139", 40),
        ("Total,4780 / Median,119.5 / Std. Dev.,11.7 / Count,40", 40),
        ("Total,4780 / Min,100 / Mean,119.5 / SD,11.7", 40),
        ("Max,139", 41),
        ("Count,4780", 40),
    ],
)
def test_statistics_go_with_the_total_above_them(foot, n_kept, read):
    lines = ["shop,units", *(f"s{i},{100 + i}" for i in range(40)), *foot.split(" / ")]
    assert len(read("\n".join(lines))) == n_kept


@pytest.mark.parametrize(
    "foot",
    [
        "Total,4780 / Min,100 / Max,139 / Range,39",
        "All shops,4780 / Min,100 / Max,139 / Range,39",
        "Total,4780 / Total with tax,5258",
        "Total,4780 / SD,14 / SD,9",
        ",4780 / Spanne,39",
    ],
)
def test_other_rows_below_the_total_are_the_users_to_judge(foot, read):
    lines = ["shop,units", *(f"s{i},{100 + i}" for i in range(40)), *foot.split(" / ")]
    below = range(43, len(lines) + 1)
    with pytest.raises(ValueError, match=f"--skip-rows {' '.join(map(str, below))} if .* total with --skip-rows 42$"):
        read("\n".join(lines))
    assert read("\n".join(lines), skip_rows=below).units.tolist() == list(range(100, 140))


def test_a_last_group_needs_no_subtotal(read):
    amounts, content = groups(5, 3, "Total")
    assert read(content + "Max,12\n").sold.tolist() == [*amounts, 12]
    with pytest.raises(ValueError, match="row 23 follows the last total"):
        read(content + f"Grand total,{sum(amounts)}\nRange,12\n")


def test_statistics_may_be_labelled_in_any_column_and_outnumber_the_rows(read):
    body = "id,shop,units\n1,a,10\n2,b,25\n3,c,31\n4,d,12\n"
    assert len(read(body + ",Total,78\n,Min,10\n,Max,31\n,Median,18\n,Count,4\n,SD,9\n")) == 4


@pytest.mark.parametrize(
    "labels",
    ["count mean std min 50% max", "none cls attention mean max", "A B C D E F G H I J K Lee Max Min Noor Omar Pia"],
)
def test_rows_that_are_only_named_like_statistics_are_data(labels, read):
    body = "".join(f"{label},{50 + i}\n" for i, label in enumerate(labels.split()))
    assert read("name,score\n" + body).name.tolist() == labels.split()


def test_a_total_shows_that_max_and_min_above_it_are_data(read):
    assert len(read(HEADER + EAST + WEST + "Max,12,10\nMin,15,10\nTotal,574,1087.3\n")) == 26


def test_a_total_may_head_a_short_table(read):
    assert len(read("shop,units\nTotal,78\na,10\nb,25\nc,31\nd,12\n")) == 4


@pytest.mark.parametrize("label", ["", "Total", "All"])
@pytest.mark.parametrize(
    ("cells", "total"),
    [
        ("8:30 / 7:45 / 9:10 / 6:05", "63:00"),
        ("8:30 / 7:45 / 9:10 / 6:05", "63:00:00"),
        ("18:30 / 17:45 / 19:10 / 16:05", "2:23:00"),
        ("0:08:31 / 0:07:45 / 1:09:10 / 0:06:05", "3:03:02"),
        ("45m / 1h 5m / 20m / 50m", "6h"),
    ],
)
def test_a_total_of_durations(cells, total, label, read):
    clean = "task,took\n" + "".join(f"t{i},{cell}\n" for i, cell in enumerate(cells.split(" / ") * 2))
    assert_frame_equal(read(f"{clean}{label},{total}\n"), read(clean))


@pytest.mark.parametrize(
    "cells",
    ["0:41 / 0:53 / 1:13 / 2:47", "1:10:11 AM / 2:10:11 AM / 3:10:11 AM / 6:30:33 AM"],
    ids=["three digits of minutes", "times of day"],
)
def test_times_that_add_up_by_chance_are_data(cells, read):
    assert len(read("task,time\n" + "".join(f"t{i},{cell}\n" for i, cell in enumerate(cells.split(" / "))))) == 4


def test_a_time_that_adds_up_beside_numbers_that_do_not_is_data(read):
    times = ["0:15", "0:30", "0:45", "1:00", "1:30", "2:00", "4:00", "6:00", "8:00", "24:00"]
    assert len(read("time,level\n" + "".join(f"{time},{90 - 7 * i}.5\n" for i, time in enumerate(times)))) == 10


def test_times_change_nothing_else_at_the_foot(read):
    race = "name,time\n" + "".join(f"r{i},0:{41 + i}:07\n" for i in range(5))
    assert len(read(race + "\nZoe Smith,\nAl Jones,\n")) == 7
    shifts = "name,units,in,out,break\n" + "".join(f"p{i},{1000 + i},8:10,17:21,0:30\n" for i in range(12))
    for foot in ("All,12066,8:10,17:21,0:30\n", "\nPrinted at,,14:32,,\n"):
        assert len(read(shifts + foot)) == 12


def test_random_times_lose_no_row(read):
    rng = np.random.default_rng(0)
    for n_rows in range(4, 40):
        times = [f"{minutes // 60}:{minutes % 60:02}" for minutes in np.sort(rng.integers(96, size=n_rows)) * 15]
        table = pd.DataFrame({"k": rng.choice(["a", "b", ""], n_rows), "starts": times})
        assert len(read(table.to_csv(index=False))) == n_rows


def test_rare_events_at_the_foot_are_no_totals(read):
    lines = [f"{20 + i * 7 % 50},{900 + i * 131 % 4000},{int(i >= 995)}" for i in range(1000)]
    assert read("\n".join(["age,income,fraud", *lines])).fraud.sum() == 5
