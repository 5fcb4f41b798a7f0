import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse

from jaxtd import read_matrix

P = np.array([[0.5, 0.25, 0.25], [0.1, 0.9, 0.0], [0.3, 0.3, 0.4]])
NAMES = ("sun", "rain", "NA")
FRAME = pd.DataFrame(P, list(NAMES), list(NAMES))
LABELLED, BARE = FRAME.to_csv(), FRAME.to_csv(header=False, index=False)
COUNTED = (0, 1, 2)

FORMS = {
    "labelled": (LABELLED, NAMES, ""),
    "bare": (BARE, COUNTED, ""),
    "header only": (FRAME.to_csv(index=False), NAMES, ""),
    "row labels only": (FRAME.to_csv(header=False), NAMES, ""),
    "numeric header": ("0,1,2\n" + BARE, COUNTED, "numbers in row 1"),
    "float header": ("1.00e+00,2.00e+00,3.00e+00\n" + BARE, (1, 2, 3), "numbers in row 1"),
    "numeric labels, other order": (pd.DataFrame(P)[[2, 0, 1]].to_csv(), COUNTED, ""),
    "default index": (FRAME.reset_index(drop=True).to_csv(), NAMES, "by position"),
    "R": (FRAME.to_csv(index_label=False, sep=" ", quoting=2), NAMES, ""),
    "semicolons": (FRAME.to_csv(sep=";", decimal=","), NAMES, ""),
    "bare semicolons": ("A chain, 2020\n" + BARE.replace(",", ";").replace(".", ","), COUNTED, ""),
    "tabs": (FRAME.to_csv(sep="\t"), NAMES, ""),
    "spaces": ("# a, b\n" + BARE.replace(",", "   "), COUNTED, ""),
    "long title": ("A chain of three states\n" + BARE.replace(",", " "), COUNTED, ""),
    "Windows": ("\ufeff" + LABELLED.replace("\n", ",,\r\n\r\n"), NAMES, ""),
    "title": ("Weather\nYear,2020\n\n,to,,\nfrom" + LABELLED, NAMES, ""),
    "columns in another order": (FRAME[["NA", "sun", "rain"]].to_csv(), NAMES, ""),
    "header in capitals": (FRAME.rename(columns=str.upper).to_csv(), NAMES, ""),
    "percentages": ((100 * FRAME).to_csv(), NAMES, "percentages"),
    "percent signs": (FRAME.map("{:.0%}".format).to_csv(), NAMES, ""),
    "fractions": ("1/2,1/4,1/4\n1/10,9/10,0\n.3,3E-1,2/5\n", COUNTED, ""),
    "blank for zero": (LABELLED.replace("0.0", ""), NAMES, "row 3, column 4 is empty"),
    "totals": (FRAME.assign(Total=1).to_csv() + "Total,0.9,1.45,0.65,3\n", NAMES, "'Total'"),
    "from and to": (
        FRAME.rename("from {}".format).add_prefix("to ").iloc[:, ::-1].to_csv(),
        NAMES,
        "",
    ),
    "to and from": (FRAME.T.rename("To_{}".format).add_prefix("From_").to_csv(), NAMES, ""),
    "labels last": (
        FRAME.add_prefix("to\xa0").assign(state=[f"from {x}" for x in NAMES]).to_csv(index=False),
        NAMES,
        "",
    ),
    "next": (FRAME.add_prefix("next_").assign(Total=1).to_csv(), NAMES, "'Total'"),
    "suffixes": (FRAME.rename("{} (t)".format).add_suffix(" (t+1)").to_csv(), NAMES, ""),
    "R numbers": (pd.DataFrame(P)[[2, 0, 1]].add_prefix("X").to_csv(quoting=2), COUNTED, ""),
    "R names": (
        pd.DataFrame(P, ["A+", "B b", "C"], ["A.", "B.b", "C"]).to_csv(index_label=False),
        ("A+", "B b", "C"),
        "",
    ),
    "numbered names": (
        pd.DataFrame(P, columns=["2", "0", "1"]).add_prefix("s").to_csv(),
        ("s2", "s0", "s1"),
        "by position",
    ),
    "R default columns": (FRAME.set_axis(["V1", "V2", "V3"], axis=1).to_csv(), NAMES, "position"),
    "named index": (LABELLED.replace("\nsun", "\ntoday,,,\nsun"), NAMES, ""),
    "footnote": (LABELLED + "Source: a survey\n", NAMES, "row 5"),
}


@pytest.mark.parametrize(("text", "states", "note"), FORMS.values(), ids=FORMS)
def test_each_way_to_save_a_table_gives_the_same_chain(read, text, states, note):
    mrp, notes = read(read_matrix, text)
    np.testing.assert_allclose(mrp.transitions, P, atol=1e-15)
    assert mrp.states == states
    assert note in notes if note else not notes


WRITERS = {
    "table.XLSX": lambda path: FRAME.to_excel(path, startrow=2, startcol=1, engine="openpyxl"),
    "dense.npy": lambda path: np.save(path, P.astype(np.float32)),
    "dense.npz": lambda path: np.savez_compressed(path, P=P, states=NAMES),
    "sparse.npz": lambda path: scipy.sparse.save_npz(path, scipy.sparse.csc_array(P)),
    "dense.mtx": lambda path: scipy.io.mmwrite(path, P),
    "sparse.mtx": lambda path: scipy.io.mmwrite(path, scipy.sparse.coo_array(100 * P)),
    "saved.txt": lambda path: np.savetxt(path, P, header="from rows, to columns"),
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_gives_the_same_values(read, name):
    mrp, _ = read(read_matrix, WRITERS[name], name, rewards=[1, 0, -2], discount=0.8)
    np.testing.assert_allclose(
        mrp.true_values, np.linalg.solve(np.eye(3) - 0.8 * P, [1, 0, -2]), 1e-6
    )
    assert mrp.states == (NAMES if name in ("table.XLSX", "dense.npz") else COUNTED)


@pytest.mark.parametrize("form", [np.array, scipy.sparse.coo_array])
def test_a_symmetric_matrix_market_file_gives_both_halves(read, form):
    matrix = np.array([[0.25, 0.75], [0.75, 0.25]])
    mrp, _ = read(read_matrix, lambda path: scipy.io.mmwrite(path, form(matrix)), "half.mtx")
    np.testing.assert_allclose(mrp.transitions, matrix)


def test_rows_rounded_for_print_are_rescaled_aloud(read):
    text = "0,1,2\n0.8999,0.0999,0.0\n0.1,0.7001,0.2\n0.0,0.0,1.0\n"
    mrp, notes = read(read_matrix, text, rewards=[1, 1, 0], discount=1, states=["A", "B", "D"])
    inner = np.array([[0.8999, 0.0999], [0.1, 0.7001]]) / [[0.9998], [1.0001]]
    np.testing.assert_allclose(mrp.true_values, [*np.linalg.solve(np.eye(2) - inner, [1, 1]), 0])
    assert "rescaled 2" in notes and "'A', summed to 0.9998" in notes


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (FRAME.T.to_csv(), "transposed=True"),
        ("0.5,0.501\n0.5,0.499\n", "transposed=True"),
        ("0.5,0.4\n0.2,0.8\n", "state 0 sums to 0.9,"),
        ("0.5,0.5\n20,80\n", "state 1 sums to 100"),
        ("-1,1\n2,-2\n", "from 0 to 0 is -1"),
        (LABELLED.replace("0.9", "#DIV/0!"), "row 3, column 3 holds '#DIV/0!'"),
        (LABELLED.replace("\nrain", "\nhail"), "one column labelled 'hail'"),
        (LABELLED.replace("\nrain", "\nsun"), "'sun' stands for 2 states"),
        (",a,b\nx,0.5,0.5\ny,0.2,0.8\n", "same labels"),
        (",a,b,D\na,0.5,0.499,0.001\nb,0.2,0.8,0\n", "'D', has no row"),
        (BARE + "0.2,0.2,0.6\n", "4 rows and 3 columns"),
        ("20,30,50\n" * 4, "4 rows and 3 columns"),
        ("0,5;0.5\n0,2;0,8\n", "row 1, column 2 holds '0.5'"),
        ("1,0\n0,0\n", "name it in terminal"),
    ],
)
def test_what_could_be_misread_is_refused_with_its_cause(read, text, cause):
    with pytest.raises(ValueError, match=rf"chain\.csv: .*{cause}"):
        read(read_matrix, text)


def test_options_settle_what_a_file_cannot(read):
    flipped, _ = read(read_matrix, FRAME.T.to_csv(), transposed=True)
    counted, _ = read(read_matrix, (FRAME.mul([8, 10, 2000], axis=0)).to_csv(), counts=True)
    latin, _ = read(read_matrix, LABELLED.replace("sun", "été").encode("cp1252"), encoding="cp1252")
    for mrp in (flipped, counted, latin):
        np.testing.assert_allclose(mrp.transitions, P)
    ended, _ = read(read_matrix, ",a,b,D\na,.5,.4,.1\nb,.2,.8,0\n", terminal="D", rewards=1)
    assert ended.states == ("a", "b", "D") and ended.transitions[0, 2] == pytest.approx(0.1)


@pytest.mark.parametrize("corner", ["", "state", "row_0"])
@pytest.mark.parametrize("rest", ["0.0,1.0\n0,7,3\n1,2,8", "1,0\n0.0,3,7\n1.0,8,2"])
def test_a_whole_number_is_one_label_however_it_is_saved(read, corner, rest):
    mrp, _ = read(read_matrix, f"{corner},{rest}", counts=True)
    assert mrp.states == (0, 1)
    np.testing.assert_allclose(mrp.transitions, [[0.7, 0.3], [0.2, 0.8]])


@pytest.mark.parametrize("margins", [False, True])
def test_a_crosstab_lacks_the_column_of_a_state_never_entered(read, margins):
    visits = pd.Series([0, 1, 2, 1, 1, 2, 2])
    table = pd.crosstab(visits, visits.shift(-1), margins=margins)
    mrp, notes = read(read_matrix, table.to_csv(), counts=True)
    np.testing.assert_allclose(mrp.transitions, np.array([[0, 6, 0], [0, 2, 4], [0, 3, 3]]) / 6)
    assert "never entered" in notes


@pytest.mark.parametrize("corner", ["", "state"])
def test_numbered_sides_that_differ_are_never_taken_for_counts(read, corner):
    assert read(read_matrix, corner + ",0.50,1.5\n0.5,7,3\n1.5,2,8", counts=True)[0].moves.size == 2
    with pytest.raises(ValueError, match="same labels"):
        read(read_matrix, corner + ",5,6\n0,7,3\n1,2,8", counts=True)


def test_rewards_go_from_row_to_column_even_if_the_file_is_transposed(read):
    paid = np.arange(9).reshape(3, 3)
    mrp, _ = read(read_matrix, FRAME.T.to_csv(), transposed=True, rewards=paid)
    np.testing.assert_allclose(mrp.rewards, (P * paid).sum(axis=1))


def test_labelled_arguments_follow_the_labels_and_not_their_own_order(read):
    paid = {"NA": 3.0, "sun": 1.0, "rain": 2.0}
    table = pd.DataFrame(dict.fromkeys(paid, paid)) + [0, 4, 0]  # noqa: RUF005
    for rewards, expected in [
        (paid, [1, 2, 3]),
        (pd.Series(paid), [1, 2, 3]),
        (table, [3, 2.4, 4.2]),
    ]:
        mrp, _ = read(read_matrix, LABELLED, rewards=rewards, start={"rain": 2})
        np.testing.assert_allclose(mrp.rewards, expected)
    assert mrp.start.tolist() == [0, 1, 0]
    mrp, notes = read(read_matrix, FRAME.assign(pay=[1, 2, 3]).to_csv(), rewards="pay")
    assert np.allclose(mrp.rewards, [1, 2, 3]) and not notes
    with pytest.raises(ValueError, match="nothing for the states 'rain', 'NA'"):
        read(read_matrix, LABELLED, rewards={"sun": 1})
    with pytest.raises(ValueError, match="leave states out"):
        read(read_matrix, LABELLED, states=NAMES[::-1])


@pytest.mark.slow
def test_random_layouts_are_never_misread(read):
    rng = np.random.default_rng(0)
    for _ in range(60):
        size = rng.integers(2, 6)
        matrix = rng.multinomial(20, np.ones(size) / size, size) / 20
        names = rng.permutation(size) + 1 if rng.random() < 0.5 else [f"s {i}" for i in range(size)]
        frame = pd.DataFrame(matrix * rng.choice([1, 100]), names, names)
        header, index = rng.random(2) < 0.6
        frame = frame.iloc[:, rng.permutation(size)] if header and index else frame
        separator, decimal = rng.choice([",.", ";,", ";.", "\t,", "\t."])
        text = frame.to_csv(sep=separator, decimal=decimal, header=bool(header), index=bool(index))
        mrp, _ = read(read_matrix, rng.choice(["", "Title\n\n"]) + text, rewards=1)
        np.testing.assert_allclose(mrp.transitions, matrix, atol=1e-14, err_msg=text)
        assert list(mrp.states) == list(names if header or index else range(size))
