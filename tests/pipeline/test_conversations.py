"""Conversations as a source, their emotions, and the recommender that learns from them."""

import json
import shutil
from datetime import date

import duckdb
import numpy as np
import polars as pl
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import TINY, Build, Shop, accounted, built, mlflow_of, save_encoder, ubp

import ubp_platform
from ubp_platform.config.loader import load_config
from ubp_platform.embedding.training import Trainer
from ubp_platform.errors import UbpError
from ubp_platform.evaluation.conversations import fold_ranks, folds_of, summarise
from ubp_platform.methods.ecr.corpus import Corpus
from ubp_platform.methods.ecr.counts import Counts
from ubp_platform.methods.ecr.emotions import emotion_labels, emotion_probabilities
from ubp_platform.methods.ecr.graph import Graph
from ubp_platform.methods.ecr.mentions import Names
from ubp_platform.methods.ecr.network import GraphConvolution
from ubp_platform.methods.ecr.replies import Writer, reply
from ubp_platform.schema import EMOTIONS

KINDS, STYLES = ["kettle", "lamp", "blanket", "teapot", "clock"], ["Amber", "Birch", "Cobalt", "Dune", "Ember", "Fjord"]
PRODUCTS = pl.DataFrame(
    [(f"{kind[0].upper()}{at}", f"{style} {kind}", kind) for kind in KINDS for at, style in enumerate(STYLES)],
    ["sku", "title", "kind"],
    orient="row",
)
TURNS = """
[source.conversations]
path = "chats.csv"
conversation_id = "chat"
client_id = "customer"
speaker = "who"
text = "message"
turn = "line"
"""
CATALOGUE = '[source.products]\npath = "products.csv"\nproduct_id = "sku"\nname = "title"\ncategory = "kind"\n'
FEEDBACK = (
    '[source.feedback]\npath = "feedback.csv"\nconversation_id = "chat"\nproduct_id = "sku"\nfeedback = "verdict"\n'
)
KNOWLEDGE = '[source.knowledge]\npath = "facts.csv"\nhead = "s"\nrelation = "p"\ntail = "o"\n'
SMALL = "[ecr]\nwidth = 16\npretraining_steps = 60\nmax_steps = 10\nbatch_size = 64\n"
HEADER = "chat,customer,line,who,message\n"


def write_chats(folder, count=150):
    """The agent suggests two products of the kind that the customer names. Customers dislike the style Fjord."""
    rng, turns, feedback = np.random.default_rng(0), [], []
    for chat in range(count):
        own, *offers = PRODUCTS.filter(kind=KINDS[rng.integers(5)])[rng.permutation(6)[:3]].rows()
        said = [("Customer", f"Hello, I loved my {own[1].lower()}. Secret{chat}.")]
        for sku, title, _ in offers:
            is_liked = "Fjord" not in title
            said += [("Agent", f"Try the {title}!"), ("Customer", "I love it" if is_liked else "I hate that")]
            feedback.append((chat, sku, "Like" if is_liked else "dislike"))
        turns += [
            (chat, f"c{chat % 50}" if who == "Customer" else None, at, who, text) for at, (who, text) in enumerate(said)
        ]
    pl.DataFrame(turns, HEADER.strip().split(","), orient="row").write_csv(folder / "chats.csv")
    pl.DataFrame(feedback, ["chat", "sku", "verdict"], orient="row").write_csv(folder / "feedback.csv")
    PRODUCTS.write_csv(folder / "products.csv")
    facts = PRODUCTS.select(
        s="title", p=pl.lit("designedBy"), o="Studio_" + pl.col("title").str.split(" ").list.first()
    )
    facts.write_csv(folder / "facts.csv")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    shop = Shop(tmp_path_factory.mktemp("chats"))
    write_chats(shop.folder)
    shop.config.write_text(TURNS + CATALOGUE + FEEDBACK + KNOWLEDGE + SMALL)
    shop.said = shop.ubp("run", "--select", "ecr_model")
    return shop


@pytest.fixture(scope="module")
def assistant(trained):
    return ubp_platform.open_assistant(trained.workspace, trained.config)


def staged(folder, chats, settings=TURNS, asset="conversation_turns"):
    (folder / "chats.csv").write_text(chats)
    PRODUCTS.write_csv(folder / "products.csv")
    return built(folder, settings + CATALOGUE, asset)


class TestSources:
    def test_every_row_is_kept_or_rejected_with_its_reason(self, tmp_path):
        rows = ["1,c1,0,customer,Hi", "1,,1,Bot,Hello", "1,,1,Bot,Hello", "1,c1,2,wizard,Hm", "1,c1,x,user,Hm"]
        rows += [
            "1,c1,3,user,",
            ",c1,4,user,Hm",
            "1,c1,5,user,a,b",
            "2,c1,0,user,Hi",
            "2,c2,1,user,Hi",
            "1,,6,System,Bye",
        ]
        build = staged(tmp_path, HEADER + "\n".join(rows), TURNS + 'speakers = { system = "ignore" }\n')
        assert build.warehouse.read("rejects").select("source_row", "reason").rows() == [
            (4, "duplicate"),
            (5, "unknown_speaker"),
            (6, "bad_number"),
            (7, "empty_turn"),
            (8, "missing_conversation"),
            (9, "malformed_line"),
            (10, "several_customers"),
            (11, "several_customers"),
            (12, "ignored_speaker"),
        ]
        turns = build.warehouse.read("conversation_turns")
        assert turns.select("client_id", "turn", "speaker").rows() == [("c1", 0, "customer"), ("c1", 1, "agent")]
        error = ubp("validate", expect=1).err
        assert "few_malformed" in error and "row 5: unknown_speaker 'wizard'" in error and "speakers = " in error

    def test_another_spelling_of_the_file_gives_the_same_turns(self, tmp_path):
        settings = TURNS.replace('turn = "line"', 'timestamp = "line"')
        clean = HEADER + "7,c1,2024-03-13 10:00:00,customer,Hi\n7,c1,2024-03-13 10:01:00,agent,An Amber lamp?\n"
        saved = "Chat log\nCHAT;Customer;Line;WHO;Message\n"
        saved += "7;c1;13.03.2024 10:01;AGENT;An Amber lamp?\n\n7;c1;13.03.2024 10:00;User;Hi\n"
        one, other = (staged(tmp_path, each, settings).warehouse.read("conversation_turns") for each in (clean, saved))
        assert one.equals(other) and one["products"].to_list() == [[], ["L0"]]

    @pytest.mark.parametrize(
        "listed", ["K1|L2|X9", '"K1, L2, X9"', '"[""K1"", ""L2"", ""X9""]"', "\"['K1', 'L2', 'X9']\""]
    )
    def test_a_list_of_products_takes_the_place_of_their_names(self, tmp_path, listed):
        chats = HEADER.replace("\n", ",skus\n") + f"1,c1,0,agent,Not the Amber lamp,{listed}\n"
        build = staged(tmp_path, chats, TURNS + 'products = "skus"\n')
        assert build.warehouse.read("conversation_turns")["products"].to_list() == [["K1", "L2"]]
        assert "1 of the 3 mentions" in build.verdicts("conversation_quality")["nothing_odd"].message

    def test_a_shops_own_emotions_are_kept(self, tmp_path):
        chats = HEADER.replace("\n", ",anger\n") + '1,c1,0,user,Thanks!,"0,8"\n1,c1,1,user,Thanks!,\n1,c1,2,user,Hm,7\n'
        build = staged(tmp_path, chats, TURNS + 'emotions = { negative = "anger" }\n', "emotions")
        assert build.warehouse.read("emotions")["labels"].to_list() == [["negative"], ["grateful"]]
        assert build.warehouse.read("rejects")["value"].to_list() == ["anger: 7"]

    def test_with_no_graph_the_catalogue_is_one(self, tmp_path):
        facts = staged(tmp_path, HEADER + "1,c1,0,user,Hi\n", asset="product_facts").warehouse.read("product_facts")
        assert facts.filter(product_id="K0").select("relation", "entity").rows() == [("category", "kettle")]

    def test_an_agents_id_is_never_the_customers(self, tmp_path):
        chats = HEADER + "1,,0,user,Hi\n1,7,1,agent,Hello\n2,7,0,user,Hi\n2,8,1,agent,Hello\n"
        assert staged(tmp_path, chats).warehouse.read("conversation_turns")["client_id"].to_list() == [
            None,
            None,
            "7",
            "7",
        ]
        ubp("forget", "7")
        assert staged(tmp_path, chats).warehouse.read("conversation_turns")["conversation_id"].to_list() == ["1", "1"]

    def test_a_message_with_blank_lines_is_one_row(self, tmp_path):
        build = staged(
            tmp_path, HEADER + '1,c1,0,user,"Hi\n\nAnn"\n1,c1,1,wizard,Hm\n\n1,c1,2,user,a,b\n1,c1,3,witch,Hm\n'
        )
        assert build.warehouse.read("rejects")["source_row"].to_list() == [3, 5, 6]
        assert build.warehouse.read("conversation_turns")["text"].to_list() == ["Hi\n\nAnn"]

    @pytest.mark.parametrize(
        ("rows", "warning"),
        [("", "no usable turn"), ("1,c1,2024-03-13,user,Bye\n1,c1,2024-03-13,user,Hi\n", "Tied times")],
    )
    def test_what_would_spoil_a_training_is_pointed_out(self, tmp_path, rows, warning):
        staged(tmp_path, HEADER + rows, TURNS.replace("turn =", "timestamp ="), "emotions")
        assert warning in accounted().out

    def test_a_names_last_word_is_an_entity(self, tmp_path):
        build = staged(tmp_path, HEADER + "1,c1,0,user,An amber colour for my kettles\n")
        graph = Graph(build.warehouse.read("products"), build.warehouse.read("product_facts").clear())
        (node,), _ = graph.entity_names.find("An amber colour for my kettles")
        assert set(graph.products["product_id"].filter(graph.traits[:, [node]].toarray()[:, 0] > 0).str.head(1)) == {
            "K"
        }

    def test_without_conversations_their_names_are_free_for_a_shops_own_sql(self, tmp_path):
        (tmp_path / "sql").mkdir()
        for name in (names := ["stg_feedback", "product_facts", "emotions"]):
            (tmp_path / f"sql/{name}.sql").write_text("select 7 as answer")
        build = built(tmp_path, '[source]\ndemo = "complete_journey"\n[sql]\nfolder = "sql"', *names)
        assert [build.warehouse.read(name).item() for name in names] == [7, 7, 7]

    def test_too_little_data_is_named(self, tmp_path):
        staged(tmp_path, HEADER + "1,c1,0,agent,An Amber lamp?\n")
        assert "Too few conversations" in ubp("run", expect=1).err
        assert "--select ecr_model" in ubp("refresh", expect=1).err
        assert "has no ecr_model" in ubp("converse", "Hello", expect=1).err

    def test_a_forgotten_customers_conversations_are_gone_and_stay_so(self, trained, tmp_path):
        shop = trained.copy(tmp_path / "shop")

        def is_stored(text):
            tables = (pl.read_parquet(file) for file in shop.workspace.rglob("*.parquet"))
            return any(text in str(table.rows()) for table in tables)

        assert is_stored("Secret57.") and is_stored("'57'")
        shop.ubp("forget", "c7")
        assert not any(map(is_stored, ["Secret57.", "'57'", "'c7'"])) and is_stored("Secret58.")
        shop.build().ensure(["emotions"])
        assert not any(map(is_stored, ["Secret57.", "'57'", "'c7'"]))
        assert json.loads(shop.ubp("validate", "--json").out)["conversations"]["rejected"] == {"forgotten": 15}


@pytest.mark.parametrize(
    ("text", "found", "wording"),
    [
        ("I loved TOY STORY 2, and Toy-Story!", [1, 0], "I loved it, and it!"),
        ("a big night out", [], "a big night out"),
        ("Big (1988) was it", [2], "it) was it"),
        ("It is two kettles, or @p0 and @nobody", [4, 0], "It is two it, or it and @nobody"),
    ],
)
def test_products_are_found_by_their_names(text, found, wording):
    names = Names(["Toy Story (1995)", "Toy Story 2 (1999)", "Big (1988)", "It", "Kettle", None], ["p0"])
    assert names.find(text) == (found, wording)


@pytest.mark.parametrize(
    ("text", "label"),
    [
        ("I loved it", "like"),
        ("I didn’t like it", "negative"),
        ("What is it about?", "curious"),
        ("haha so funny", "happy"),
        ("Thanks!", "grateful"),
        ("It is on the shelf", "neutral"),
        ("Pure childhood nostalgia", "nostalgia"),
        ("I agree", "agreement"),
        ("Wow, I am surprised", "surprise"),
    ],
)
def test_the_plainest_case_of_each_emotion(text, label):
    assert emotion_labels(emotion_probabilities([text]))[0][0] == label


@given(st.text())
def test_any_text_has_emotions_that_add_up(text):
    probabilities = emotion_probabilities([text])
    assert probabilities.sum() == pytest.approx(1, abs=1e-5) and 1 <= len(emotion_labels(probabilities)[0]) <= 3


def test_the_convolution_averages_each_relations_neighbours():
    layer = GraphConvolution(4, torch.tensor([[0, 0, 1], [0, 0, 2], [0, 1, 3], [3, 0, 0]]), 8)
    x, weights = layer.table, layer.coefficients @ layer.bases
    expected = [x[0] + weights[0] * (x[1] + x[2]) / 2 + weights[1] * x[3], x[1], x[2], x[3] + weights[0] * x[0]]
    torch.testing.assert_close(layer(), torch.stack(expected))


def test_a_mention_takes_the_customers_emotions_once_they_are_said(tmp_path):
    rows = [
        "user,I love the Amber lamp",
        "agent,The Dune lamp?",
        "user,I hate it",
        "agent,Birch lamp?",
        "user,I love it",
    ]
    build = staged(tmp_path, HEADER + "\n".join(f"1,c1,{at},{row}" for at, row in enumerate(rows)))
    corpus = Corpus.read(build.warehouse, build.run.settings.ecr)
    before, after = corpus.dialogues.context(np.array([0, 0]), np.array([2, 3])).emotions
    assert emotion_labels(before)[0] == [] and [labels[0] for labels in emotion_labels(after)] == ["negative", "like"]
    counts, node = (
        Counts.of(corpus.dialogues, corpus.conversations, corpus.reader.graph.size),
        corpus.reader.graph.product_names.ids,
    )
    assert counts.followers[node["L0"], node["L1"]] == 1 and counts.shares[node["L0"], node["L3"]] == pytest.approx(
        1 / 6
    )


@pytest.mark.parametrize("ids", [range(50), range(0, 500, 10), map("chat {}".format, range(50))])
def test_every_fold_has_conversations(ids):
    assert set(folds_of(pl.Series(list(map(str, ids))))) == set(range(5))


class TestTheRecommender:
    def test_it_is_scored_tracked_and_in_the_warehouse(self, trained):
        assert "most mentioned products (ahead)" in trained.said.out and not trained.said.err.count("Warning")
        run_id = trained.build().record("ecr_model").metadata["mlflow_run_id"]
        metrics = mlflow_of(trained).get_run(run_id).data.metrics
        assert (
            metrics["recall_at_10/ecr"] > 0.95 > 0.5 > metrics["recall_at_10/popularity"] and "loss/training" in metrics
        )
        with duckdb.connect(trained.workspace / "warehouse.duckdb", read_only=True) as database:
            emotions = database.sql("from emotions").pl()
        assert len(emotions) == 450 and set(EMOTIONS) < set(emotions.columns)

    def test_it_answers_with_products_emotions_and_facts(self, assistant):
        answer = assistant.converse(
            ["I loved my amber kettle", ("Agent", "The Birch kettle?"), "user: I hate that"], k=4
        )
        assert sorted(answer.products["product_id"]) == ["K2", "K3", "K4", "K5"] and answer.mentioned == ["K0", "K1"]
        assert answer.emotions.select("turn", pl.col("labels").list.first()).rows() == [(0, "like"), (2, "negative")]
        name = answer.products["name"][0]
        facts = f"Category: kettle. Designed by: Studio {name.split()[0]}."
        assert answer.reply == f"I am sorry to hear that. You might like {name}. {facts}"

    def test_a_category_is_enough(self, assistant):
        assert set(assistant.converse("Do you have teapots?", k=3).products["product_id"].str.head(1)) == {"T"}

    def test_odd_dialogues_get_an_answer_or_one_message(self, assistant):
        for dialogue in (
            [],
            "",
            ["agent: Hello"],
            "Note: {name} %s [bold] \x1b[2J",
            pl.DataFrame(schema=["speaker", "text"]),
        ):
            answer = assistant.converse(dialogue)
            assert len(answer.products) == 10 and answer.products["probability"].is_finite().all()
            assert "You might like" in answer.reply and "bold" not in answer.reply
        with pytest.warns(UserWarning, match="'X9'"):
            assert assistant.converse([{"speaker": "user", "text": "Hi", "products": ["X9", "L1"]}]).mentioned == ["L1"]
        with pytest.warns(UserWarning, match="first 2,000 characters"):
            assert assistant.converse("Amber lamp " + "la " * 1_000_000).mentioned == ["L0"]
        assert assistant.converse(", ".join(PRODUCTS["title"])).reply == "I have nothing else to suggest."
        for dialogue, cause in (([("wizard", "Hi")], "'wizard' is unknown"), ([7], "needs a speaker")):
            with pytest.raises(UbpError, match=cause):
                assistant.converse(dialogue)

    def test_the_command_reads_a_file_and_arguments_alike(self, trained, assistant, tmp_path):
        (tmp_path / "so far.csv").write_text("Speaker;Text\nuser;I loved my dune clock\n")
        found = json.loads(trained.ubp("converse", "agent: Hello", "--file", tmp_path / "so far.csv", "--json").out)
        answer = assistant.converse(["I loved my dune clock", "agent: Hello"])
        assert found["products"] == answer.products.to_dicts() and found["reply"] == answer.reply
        assert "turn 0 (model-labelled): like" in trained.ubp("converse", "I loved it").out

    def test_five_folds_score_every_recommendation_once(self, trained):
        scores = json.loads(trained.ubp("converse", "--evaluate", "--json").out)
        assert {found["examples"] for found in scores.values()} == {300}
        assert min(scores[name]["recall_at_10"] for name in ("ecr", "ecr_network", "co_mention")) > 0.9
        assert scores["popularity"]["lead"]["low"] > 0.3

    def test_the_feedback_weights_put_disliked_products_lower(self, trained):
        build = trained.build()

        def auc(*without):
            settings = build.run.settings.changed(ecr={"without": without}).ecr
            corpus = Corpus.read(build.warehouse, settings)
            ranks = pl.concat(fold_ranks(corpus, fold, settings, Trainer("test")) for fold in (0, 1))
            return summarise(ranks, 0)["ecr_network"]["auc"]

        assert auc() > auc("feedback", "emotions", "local", "global", "graph", "co_mention") + 0.1

    def test_a_fold_is_not_trained_on(self, trained, tmp_path):
        """What a held-out conversation goes on to say cannot change the score of an earlier recommendation."""
        shop = trained.copy(tmp_path / "shop")

        def first_scores():
            (build := shop.build()).ensure(["emotions"])
            ranks = fold_ranks(
                Corpus.read(build.warehouse, build.run.settings.ecr), 0, build.run.settings.ecr, Trainer("test")
            )
            return ranks.unique(["conversation_id", "method"], keep="first", maintain_order=True)["score"]

        before, chats = first_scores(), pl.read_csv(shop.folder / "chats.csv")
        is_changed = (pl.col("chat") % 5 == 0) & (pl.col("line") > 1)
        chats.with_columns(message=pl.when(is_changed).then(pl.lit("Awful Amber lamp")).otherwise("message")).write_csv(
            shop.folder / "chats.csv"
        )
        np.testing.assert_allclose(first_scores(), before, atol=1e-4)

    def test_it_trains_with_no_catalogue(self, tmp_path):
        rows = (f"{chat},,{at},agent,,P{chat % 20 + 20 * at}" for chat in range(100) for at in range(2))
        (tmp_path / "chats.csv").write_text(HEADER.replace("\n", ",skus\n") + "\n".join(rows))
        built(tmp_path, TURNS + 'products = "skus"\n' + SMALL, "ecr_model")
        assert ubp_platform.open_assistant().converse("agent: @P3").reply == "You might like product P23."

    def test_pretrained_models_are_kept_with_it(self, trained, tmp_path):
        shop, encoder = trained.copy(tmp_path / "shop"), save_encoder(tmp_path / "encoder", ["love", "hate", *KINDS])
        shop.build(ecr={"text_model": str(encoder), "emotion_model": str(encoder), "max_products": 25}).ensure(
            ["ecr_model"]
        )
        shutil.rmtree(encoder)
        answer = ubp_platform.open_assistant(shop.workspace, shop.config).converse("I loved it", k=99)
        assert len(answer.products) == 25
        assert not np.allclose(
            answer.emotions.select(EMOTIONS).to_numpy(), emotion_probabilities(["I loved it"]), atol=0.1
        )


@pytest.mark.parametrize(
    ("written", "is_used"),
    [("It is a lovely lamp by Studio Dune.", True), ("A lamp by Studio Dune, at half price.", False)],
)
@pytest.mark.filterwarnings("ignore:The reply model went beyond")
def test_a_generated_description_may_only_use_the_facts(tmp_path, written, is_used):
    """A small language model learns the one sentence by heart."""
    import tokenizers
    import transformers

    vocabulary = {word: at for at, word in enumerate(dict.fromkeys(["?", "end", *written.split()]))}
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "?"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="end").save_pretrained(tmp_path)
    torch.manual_seed(0)
    shape = {"d_model": 16, "d_ff": 16, "d_kv": 8, "num_layers": 1, "num_heads": 1, "dropout_rate": 0}
    model = transformers.T5ForConditionalGeneration(
        transformers.T5Config(vocab_size=len(vocabulary), decoder_start_token_id=0, **shape)
    )
    optimizer, target = torch.optim.Adam(model.parameters(), 0.03), torch.tensor([words.encode(f"{written} end").ids])
    for _ in range(150):
        optimizer.zero_grad()
        model(
            torch.zeros(1, 1, dtype=int).random_(len(vocabulary)) * torch.rand(1, 15).lt(0.2), labels=target
        ).loss.backward()
        optimizer.step()
    model.save_pretrained(tmp_path)
    writer, facts = Writer(str(tmp_path)), [("designed by", "Studio Dune")]
    assert writer._generate("Name: Dune lamp. Designed by: Studio Dune.") == written
    assert (
        reply("Dune lamp", facts, [], writer)
        == f"You might like Dune lamp. {written if is_used else 'Designed by: Studio Dune.'}"
    )


@pytest.fixture(scope="module")
def chatting(tmp_path_factory):
    shop = Shop(tmp_path_factory.mktemp("block") / "log")
    ubp("simulate", shop.folder, "--clients", 700, "--days", 105, "--products", 64, "--seed", 1, "--chats")
    tiny = TINY.read_text().replace("[stack]", '[stack]\nextra_blocks = ["ecr"]')
    shop.config.write_text(shop.config.read_text().partition("[stack]")[0] + tiny + SMALL)
    shop.build().ensure(["final_embedding"])
    return shop


class TestTheBlock:
    CUTOFF = date(2024, 3, 11)

    def edited(self, shop, folder, change):
        other = shop.copy(folder)
        change(pl.read_parquet(shop.folder / "conversations.parquet")).write_parquet(folder / "conversations.parquet")
        return Build(other.workspace, load_config(other.config))

    def test_it_finds_the_planted_tastes(self, chatting, log):
        assert "ecr_embedding" in chatting.json("manifest")["blocks"]
        assert chatting.json("scores")["ecr_embedding"]["propensity_category"]["auroc"] > 0.6
        assert pl.read_parquet(chatting.folder / "product_buy.parquet").equals(
            pl.read_parquet(log / "product_buy.parquet")
        )

    def test_a_vector_reads_only_its_clients_turns_before_the_date(self, chatting, tmp_path):
        model, whole = chatting.model(), chatting.build().warehouse
        snapshots = whole.read("snapshots").filter(pl.col("client_id") % 2 == 0).with_columns(cutoff=self.CUTOFF)
        is_read = (pl.col("timestamp") < self.CUTOFF) & (pl.col("client_id") % 2 == 0)
        build = self.edited(chatting, tmp_path / "log", lambda rows: rows.filter(is_read))
        build.ensure(["stg_conversations"])
        one, other = (
            model.blocks["ecr_embedding"].embed(model.dataset(each), snapshots) for each in (whole, build.warehouse)
        )
        np.testing.assert_allclose(one, other, atol=1e-5)
        chatted = pl.read_parquet(tmp_path / "log/conversations.parquet")["client_id"].implode()
        assert np.array_equal(one.any(1), snapshots["client_id"].is_in(chatted))

    def test_its_weights_do_not_see_later_conversations(self, chatting, tmp_path):
        text = pl.when(pl.col("timestamp") >= self.CUTOFF).then(pl.lit("I hate @3")).otherwise("text")
        build, name = (
            self.edited(chatting, tmp_path / "log", lambda rows: rows.with_columns(text=text)),
            "backtest_ecr_block_model",
        )
        assert name in build.ensure([name])
        assert build.record(name).content == chatting.build().record(name).content

    def test_a_refresh_reads_new_turns_and_a_frame_is_refused(self, chatting, tmp_path):
        shop, before = chatting.copy(tmp_path / "log"), chatting.vectors()
        client, turns = next(iter(before)), pl.read_parquet(chatting.folder / "conversations.parquet")
        new = turns[0].with_columns(client_id=client, conversation_id=pl.lit("new"), timestamp=pl.datetime(2024, 4, 14))
        pl.concat([turns, new], how="vertical_relaxed").write_parquet(shop.folder / "conversations.parquet")
        shop.build(refresh=True).ensure(["final_embedding"])
        assert [each for each, vector in shop.vectors().items() if np.abs(vector - before[each]).max() > 2e-3] == [
            client
        ]
        profiles = ubp_platform.open(chatting.workspace, chatting.config)
        np.testing.assert_allclose(profiles.vectors([client], as_of="2024-04-15")[0], before[client], atol=5e-3)
        with pytest.raises(UbpError, match=r"source\.conversations"):
            profiles.embed(pl.read_parquet(shop.folder / "product_buy.parquet"))

    def test_it_needs_times(self, tmp_path):
        with pytest.raises(UbpError, match="a client_id and a timestamp"):
            built(tmp_path, TURNS + '[stack]\nextra_blocks = ["ecr"]\n')
