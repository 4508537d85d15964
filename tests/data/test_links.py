import networkx as nx
import numpy as np
import pytest
from scipy import sparse

import thali
from thali import DataWarning, InputError

pytestmark = pytest.mark.filterwarnings("ignore:.*(read as undirected|already listed|did not use):thali.DataWarning")

PATH = np.array([[0, 1, 0, 0], [1, 0, 1, 0], [0, 1, 0, 0], [0, 0, 0, 0]])


def edges(data, **options):
    return thali.read_links(data, **options).to_frame().rows()


@pytest.mark.parametrize(
    "content",
    [
        "0,1\n1,2\n",
        "# A graph\n# FromNodeId\tToNodeId\n0\t1\n1\t0\n1\t2\n2\t2\n",
        "Person X,Person Y\n0,1\n1,2\n",
        "Target;Weight;Source\n1;0;0\n2;7;1\n",
        "0 1 0.5\n1 2 -1\n",
        "0,1,0\n1,0,1\n0,1,0\n",
        ",0,1,2\n0,0,1,0\n1,1,0,1\n2,0,1,0\n",
    ],
)
@pytest.mark.filterwarnings("ignore:.*(self-loop|by position):thali.DataWarning")
def test_files_as_people_save_them(write, content):
    assert edges(write(content)) == [("0", "1"), ("1", "2")]


def test_matrices_and_networkx_keep_isolated_nodes():
    for data in PATH, np.triu(PATH), sparse.csr_array(PATH), nx.from_numpy_array(PATH):
        links = thali.read_links(data)
        assert (links.to_frame().rows(), links.n_nodes, links.directed) == ([(0, 1), (1, 2)], 4, False)
    assert thali.read_links(nx.DiGraph([(0, 1)])).directed
    assert not thali.read_links(nx.star_graph(3)).bipartite
    assert thali.read_links(nx.complete_bipartite_graph(2, 3)).targets.ids == (2, 3, 4)
    assert thali.read_links(sparse.csr_array(PATH[:3])).bipartite


def test_direction(write):
    both = [("a", "b"), ("b", "a")]
    with pytest.warns(DataWarning) as caught:
        assert edges(both) == [("a", "b")]
    assert ["undirected" in str(note.message) for note in caught] == [True, False]
    assert edges(both, directed=True) == both
    assert thali.read_links(write("source,target,relation\na,b,likes\nb,c,knows\n")).directed
    cycle = np.roll(np.eye(3), 1, axis=1)
    with pytest.raises(InputError, match="not symmetric"):
        edges(cycle)
    assert edges(cycle, directed=True) == [(0, 1), (1, 2), (2, 0)]


@pytest.mark.filterwarnings("ignore:.*(bipartite|self-loop):thali.DataWarning")
def test_two_kinds_of_node(write):
    assert thali.read_links([("C#", "Java"), ("New York", "F#")]).bipartite
    assert not thali.read_links([("a", "c"), ("b", "c")], directed=True).bipartite
    path = write("user,product\n1,1\n1,2\n")
    with pytest.warns(DataWarning, match="name two kinds"):
        assert edges(path) == edges(path, bipartite=True) == [("1", "1"), ("1", "2")]
    assert edges(path, bipartite=False) == [("1", "2")]


def test_values(write):
    path = write("source,target,value\na,b,1\nb,c,0\na,c,-1\nc,d,\nb,a,\n")
    assert edges(path) == [("a", "b", 1), ("a", "c", 0), ("b", "c", 0), ("c", "d", None)]
    with pytest.raises(InputError, match=r"line 3.*line 2.*directed=True"):
        edges(write("source,target,value\na,b,1\nb,a,0\n"))
    path = write("source,target,value\na,b,3\nb,c,1\n")
    with pytest.raises(InputError, match="value=False"):
        edges(path)
    assert edges(path, value=False) == [("a", "b"), ("b", "c")]


def test_a_link_dates_from_its_first_mention(write):
    assert edges(write("from,to,time\na,b,9\nb,c,5\nb,a,2\n")) == [("a", "b", 2), ("b", "c", 5)]


@pytest.mark.parametrize(
    ("file", "summary"),
    [
        ("ca-grqc/ca-GrQc.txt", "14,484 links among 5,242 nodes"),
        ("nips-coauthors/nips234_adjacency.csv", "598 links among 234 nodes"),
        ("kinship/links.csv", "10,686 links among 104 nodes"),
        ("countries/relations.csv", "2,024 links among 14 nodes"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*(self-loop):thali.DataWarning")
def test_real_graphs_as_they_come(real_data, file, summary):
    assert thali.read_links(real_data / file).reading.facts["read"] == summary


@pytest.mark.filterwarnings("ignore:.*(weights):thali.DataWarning")
def test_a_graph_in_each_of_networkx_s_forms(write):
    graph = nx.relabel_nodes(nx.karate_club_graph(), lambda node: node + 5)
    table = nx.to_pandas_adjacency(graph)
    forms = [graph.edges, graph.edges(data=True), nx.to_dict_of_lists(graph), table, nx.to_pandas_edgelist(graph)]
    for data in [*forms, write(table.to_csv(), "a.csv"), write(table.to_csv(index=False), "b.csv")]:
        assert [(int(a), int(b)) for a, b in edges(data)] == sorted(graph.edges)


@pytest.mark.filterwarnings("ignore:.*(above the table):thali.DataWarning")
def test_a_matrix_may_have_a_title_and_blank_rows(write):
    assert edges(write("Friends,,,\n,a,b,c\na,0,1,1\n  \nb,1,0,0\nc,1,0,0\n")) == [("a", "b"), ("a", "c")]
