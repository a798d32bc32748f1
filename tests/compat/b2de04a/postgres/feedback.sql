--
-- PostgreSQL database dump
--

\restrict BxAvkgjNrlfE1aLTDnJAUr1EPShRtSwYjmtP21OWVKOCCR2aIN8E5BezOiS8jeI

-- Dumped from database version 15.18 (Debian 15.18-0+deb12u1)
-- Dumped by pg_dump version 15.18 (Debian 15.18-0+deb12u1)

SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

SET default_tablespace = '';

SET default_table_access_method = heap;

--
-- Name: accounts; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.accounts (
    name text NOT NULL,
    kind text NOT NULL,
    hash text NOT NULL,
    created double precision NOT NULL
);


--
-- Name: actions; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.actions (
    id bigint NOT NULL,
    item bigint NOT NULL,
    kind text NOT NULL,
    moderator text NOT NULL,
    "time" double precision NOT NULL,
    label text,
    request text
);


--
-- Name: actions_id_seq; Type: SEQUENCE; Schema: public; Owner: -
--

CREATE SEQUENCE public.actions_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;


--
-- Name: actions_id_seq; Type: SEQUENCE OWNED BY; Schema: public; Owner: -
--

ALTER SEQUENCE public.actions_id_seq OWNED BY public.actions.id;


--
-- Name: alembic_version; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.alembic_version (
    version_num character varying(32) NOT NULL
);


--
-- Name: corrections; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.corrections (
    id bigint NOT NULL,
    "time" text NOT NULL,
    text text NOT NULL,
    author text NOT NULL,
    labels text NOT NULL,
    message bytea NOT NULL,
    writer text DEFAULT ''::text NOT NULL,
    current boolean DEFAULT true NOT NULL,
    action bigint
);


--
-- Name: corrections_id_seq; Type: SEQUENCE; Schema: public; Owner: -
--

CREATE SEQUENCE public.corrections_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;


--
-- Name: corrections_id_seq; Type: SEQUENCE OWNED BY; Schema: public; Owner: -
--

ALTER SEQUENCE public.corrections_id_seq OWNED BY public.corrections.id;


--
-- Name: counts; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.counts (
    status text NOT NULL,
    size bigint NOT NULL
);


--
-- Name: deliveries; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.deliveries (
    id bigint NOT NULL,
    item bigint NOT NULL,
    event text NOT NULL,
    body text NOT NULL,
    created double precision NOT NULL,
    due double precision NOT NULL,
    attempts integer NOT NULL,
    problem text
);


--
-- Name: deliveries_id_seq; Type: SEQUENCE; Schema: public; Owner: -
--

CREATE SEQUENCE public.deliveries_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;


--
-- Name: deliveries_id_seq; Type: SEQUENCE OWNED BY; Schema: public; Owner: -
--

ALTER SEQUENCE public.deliveries_id_seq OWNED BY public.deliveries.id;


--
-- Name: guesses; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.guesses (
    id bigint NOT NULL,
    name text NOT NULL,
    address text NOT NULL,
    "time" double precision NOT NULL
);


--
-- Name: guesses_id_seq; Type: SEQUENCE; Schema: public; Owner: -
--

CREATE SEQUENCE public.guesses_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;


--
-- Name: guesses_id_seq; Type: SEQUENCE OWNED BY; Schema: public; Owner: -
--

ALTER SEQUENCE public.guesses_id_seq OWNED BY public.guesses.id;


--
-- Name: holds; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.holds (
    item bigint NOT NULL,
    seat text NOT NULL
);


--
-- Name: items; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.items (
    id bigint NOT NULL,
    status text NOT NULL,
    base double precision NOT NULL,
    priority double precision NOT NULL,
    harmful boolean NOT NULL,
    sampled boolean NOT NULL,
    verdict text NOT NULL,
    suggested text NOT NULL,
    label text NOT NULL,
    written double precision NOT NULL,
    changed double precision NOT NULL,
    author text,
    target text,
    thread text
);


--
-- Name: messages; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.messages (
    id bigint NOT NULL,
    text text NOT NULL,
    verdict json NOT NULL,
    written double precision NOT NULL,
    received double precision NOT NULL,
    writer text NOT NULL,
    kept boolean NOT NULL,
    identity bytea,
    external_id text,
    author text,
    target text,
    thread text,
    url text,
    "time" text,
    author_name text,
    original text,
    search tsvector GENERATED ALWAYS AS (strip(to_tsvector('simple'::regconfig, text))) STORED
);


--
-- Name: messages_id_seq; Type: SEQUENCE; Schema: public; Owner: -
--

CREATE SEQUENCE public.messages_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;


--
-- Name: messages_id_seq; Type: SEQUENCE OWNED BY; Schema: public; Owner: -
--

ALTER SEQUENCE public.messages_id_seq OWNED BY public.messages.id;


--
-- Name: seats; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.seats (
    seat text NOT NULL,
    moderator text NOT NULL,
    until double precision NOT NULL,
    sharing boolean NOT NULL
);


--
-- Name: sessions; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.sessions (
    digest text NOT NULL,
    name text NOT NULL,
    until double precision NOT NULL
);


--
-- Name: settings; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.settings (
    name text NOT NULL,
    value json NOT NULL
);


--
-- Name: targets; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.targets (
    name text NOT NULL,
    messages integer NOT NULL,
    authors integer NOT NULL,
    first double precision NOT NULL,
    last double precision NOT NULL
);


--
-- Name: actions id; Type: DEFAULT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.actions ALTER COLUMN id SET DEFAULT nextval('public.actions_id_seq'::regclass);


--
-- Name: corrections id; Type: DEFAULT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.corrections ALTER COLUMN id SET DEFAULT nextval('public.corrections_id_seq'::regclass);


--
-- Name: deliveries id; Type: DEFAULT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.deliveries ALTER COLUMN id SET DEFAULT nextval('public.deliveries_id_seq'::regclass);


--
-- Name: guesses id; Type: DEFAULT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.guesses ALTER COLUMN id SET DEFAULT nextval('public.guesses_id_seq'::regclass);


--
-- Name: messages id; Type: DEFAULT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.messages ALTER COLUMN id SET DEFAULT nextval('public.messages_id_seq'::regclass);


--
-- Data for Name: accounts; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.accounts VALUES ('ann', 'moderator', '$argon2id$v=19$m=65536,t=3,p=4$AmpRyuIgUe7pRBrJLqzEYA$JEVa/1epTM4bNox/Y1SUPVS0PZtishPpTgW5wBo3uH8', 1798779828.7393205);
INSERT INTO public.accounts VALUES ('bob', 'moderator', '$argon2id$v=19$m=65536,t=3,p=4$vRE8ZQhoKjyNLbnBD5xbNQ$Zp8y7/YtfWQful4wOy/EWQQ5ZoEdRZvl1iUtdvTUZnM', 1798779830.2503374);
INSERT INTO public.accounts VALUES ('forum', 'key', 'aca2b1f2f2c85470ed2e1217ae0a67cb0b59c9e6a6e29ae5e6f018d842be9fc0', 1798779831.368371);


--
-- Data for Name: actions; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.actions VALUES (1, 1, 'decided', 'ann', 1798779836.204298, 'insult', NULL);
INSERT INTO public.actions VALUES (2, 2, 'decided', 'ann', 1798779836.2633326, 'threat', NULL);
INSERT INTO public.actions VALUES (3, 3, 'decided', 'ann', 1798779836.3172526, 'none', NULL);
INSERT INTO public.actions VALUES (4, 4, 'decided', 'ann', 1798779836.3807783, 'insult', NULL);
INSERT INTO public.actions VALUES (5, 5, 'dismissed', 'bob', 1798779836.4480968, NULL, 'again');
INSERT INTO public.actions VALUES (6, 6, 'decided', 'ann', 1798779836.4928603, 'none', NULL);
INSERT INTO public.actions VALUES (7, 6, 'undone', 'ann', 1798779836.5207863, NULL, NULL);


--
-- Data for Name: alembic_version; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.alembic_version VALUES ('2');


--
-- Data for Name: corrections; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.corrections VALUES (1, '2027-01-01T05:03:56+00:00', 'you are a stupid loser, Alex', '06b61ee809095c2dd63d00b19720ef11', '["insult"]', '\xc31cf2fcb6b8f676dad7f8040b3cdc64dc180d63d765f4037ae268e30677d0fb', 'e78be10d24c93d41d1eb552cd5ccc01b', true, 1);
INSERT INTO public.corrections VALUES (2, '2027-01-01T05:03:56+00:00', 'I will stab you after school', '3ad5d153c90f438c7b864cc808019379', '["threat"]', '\x0ec83c23fc0eac533fbd4921f7f0fc25d8455d62c30ea22138e2116fc07a8dc9', 'f2c74cf95aec29ca2e164c0e35673373', true, 2);
INSERT INTO public.corrections VALUES (3, '2027-01-01T05:03:56+00:00', 'thanks for the café 😀', '0ca979772f7bd946eb3fd4c047866d87', '["none"]', '\xa3cd57710ac9af2bb15c7625508fc287120b93d0f824d47998ad7d485a7e1d4e', 'cec6e48cb1fded98662c857a1fd7f602', true, 3);
INSERT INTO public.corrections VALUES (4, '2027-01-01T05:03:56+00:00', 'Nobody likes you,
"l0ser"', '2b0bdbc3d9da9ad8f44c84b72593d691', '["insult"]', '\xc7956878daeb68b4a7cddcafec1efa17b96d96129778142b70dd3207ac4654fa', 'eb445575552475086a0aa10d4b94c466', true, 4);
INSERT INTO public.corrections VALUES (7, '2027-01-01T05:03:56+00:00', 'well played now', '0ca979772f7bd946eb3fd4c047866d87', '["none"]', '\xd50dd32aa73aef963785ffa93bb39f6cf79a2aaa6b5f68e9ee4072c6021555b6', 'cec6e48cb1fded98662c857a1fd7f602', true, NULL);


--
-- Data for Name: counts; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.counts VALUES ('open', 4);
INSERT INTO public.counts VALUES ('decided', 4);
INSERT INTO public.counts VALUES ('dismissed', 1);


--
-- Data for Name: deliveries; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.deliveries VALUES (1, 1, 'msg_c4f07798f93193f77c06f144a7b2e155', '{"type": "item.decided", "timestamp": "2027-01-01T05:03:56+00:00", "data": {"item": 1, "external_id": "0", "label": "insult", "moderator": "ann", "harmful": true}}', 1798779836.204298, 0, 1, 'ConnectError');
INSERT INTO public.deliveries VALUES (2, 2, 'msg_339cd8a57d5824ad731313decceb5647', '{"type": "item.decided", "timestamp": "2027-01-01T05:03:56+00:00", "data": {"item": 2, "external_id": "1", "label": "threat", "moderator": "ann", "harmful": true}}', 1798779836.2633326, 0, 1, 'ConnectError');
INSERT INTO public.deliveries VALUES (3, 3, 'msg_d643cdc5810c38ba1884d2d564fff69a', '{"type": "item.decided", "timestamp": "2027-01-01T05:03:56+00:00", "data": {"item": 3, "external_id": "2", "label": "none", "moderator": "ann", "harmful": false}}', 1798779836.3172526, 0, 1, 'ConnectError');
INSERT INTO public.deliveries VALUES (4, 4, 'msg_c1a7447a36f62a45b97084b4e62fccc3', '{"type": "item.decided", "timestamp": "2027-01-01T05:03:56+00:00", "data": {"item": 4, "external_id": "3", "label": "insult", "moderator": "ann", "harmful": true}}', 1798779836.3807783, 0, 1, 'ConnectError');
INSERT INTO public.deliveries VALUES (5, 5, 'msg_4f325da7ad1e8e3da77bc68a1876bd13', '{"type": "item.dismissed", "timestamp": "2027-01-01T05:03:56+00:00", "data": {"item": 5, "external_id": "4", "label": null, "moderator": "bob", "harmful": null}}', 1798779836.4480968, 0, 1, 'ConnectError');
INSERT INTO public.deliveries VALUES (6, 6, 'msg_1bb1a19b43cfd99400ac29195787f5ec', '{"type": "item.decided", "timestamp": "2027-01-01T05:03:56+00:00", "data": {"item": 6, "external_id": "5", "label": "none", "moderator": "ann", "harmful": false}}', 1798779836.4928603, 0, 1, 'ConnectError');
INSERT INTO public.deliveries VALUES (7, 6, 'msg_79faa05918d713fb02c539b1d0c86684', '{"type": "item.undone", "timestamp": "2027-01-01T05:03:56+00:00", "data": {"item": 6, "external_id": "5", "label": null, "moderator": "ann", "harmful": null}}', 1798779836.5207863, 0, 0, NULL);
INSERT INTO public.deliveries VALUES (8, 10, 'msg_f5c8b2a7c2bba53ab3871ac05381ecd5', '{"type": "item.decided", "timestamp": "2027-01-01T05:03:56+00:00", "data": {"item": 10, "external_id": "9", "label": "insult", "moderator": "ann", "harmful": true}}', 1798779836.6387398, 0, 1, 'ConnectError');


--
-- Data for Name: guesses; Type: TABLE DATA; Schema: public; Owner: -
--



--
-- Data for Name: holds; Type: TABLE DATA; Schema: public; Owner: -
--



--
-- Data for Name: items; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.items VALUES (1, 'decided', 0.6666666666666666, 20.666666666666668, true, false, 'flag', 'insult', 'insult', 1798779836.163797, 1798779836.204298, 'zoë', 'alex', 'year-9');
INSERT INTO public.items VALUES (2, 'decided', 0.6666666666666666, 20.666666666666668, true, false, 'flag', 'insult', 'threat', 1798779836.241344, 1798779836.2633326, 'bob', 'alex', 'year-9');
INSERT INTO public.items VALUES (3, 'decided', 0.6666666666666666, 0.6666666666666666, false, false, 'flag', 'insult', 'none', 1798779836.2902386, 1798779836.3172526, 'ann', 'alex', 'year-9');
INSERT INTO public.items VALUES (4, 'decided', 0.6666666666666666, 20.666666666666668, true, false, 'flag', 'insult', 'insult', 1798779836.3552518, 1798779836.3807783, 'josé garcía', 'alex', 'year-9');
INSERT INTO public.items VALUES (5, 'dismissed', 0.6666666666666666, 0.6666666666666666, false, false, 'flag', 'insult', 'insult', 1798779836.418723, 1798779836.4480968, 'pupil1', 'alex', 'year-9');
INSERT INTO public.items VALUES (6, 'open', 0.6666666666666666, 20.666666666666668, true, false, 'flag', 'insult', 'insult', 1798779836.4700665, 1798779836.5207863, 'pupil2', 'alex', 'year-9');
INSERT INTO public.items VALUES (7, 'open', 0.6666666666666666, 20.666666666666668, true, false, 'flag', 'insult', 'insult', 1798779836.5426056, 1798779836.5426056, 'pupil3', 'alex', 'year-9');
INSERT INTO public.items VALUES (8, 'open', 0.6666666666666666, 20.666666666666668, true, false, 'flag', 'insult', 'insult', 1798779836.5647607, 1798779836.5647607, 'pupil3', 'alex', 'year-9');
INSERT INTO public.items VALUES (9, 'open', 0.6666666666666666, 20.666666666666668, true, false, 'flag', 'insult', 'insult', 1798779836.5908778, 1798779836.5908778, 'pupil4', 'alex', 'year-9');


--
-- Data for Name: messages; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.messages VALUES (1, 'you are a stupid loser, Alex', '{"label": "none", "scores": {"none": 0.33333333333333337, "insult": 0.33333333333333337, "threat": 0.33333333333333337}, "harm": 0.6666666666666666, "flagged": true, "confidence": 0.33333333333333337, "action": "flag", "in_language": true, "attributes": {}}', 1798779836.163797, 1798779836.163797, 'e78be10d24c93d41d1eb552cd5ccc01b', true, '\xa37bbbb0764cc5bf8d8c251cb1c95e3d', '0', 'Zoë', 'Alex', 'year-9', 'https://forum.example/0', NULL, NULL, NULL, DEFAULT);
INSERT INTO public.messages VALUES (2, 'I will stab you after school', '{"label": "none", "scores": {"none": 0.33333333333333337, "insult": 0.33333333333333337, "threat": 0.33333333333333337}, "harm": 0.6666666666666666, "flagged": true, "confidence": 0.33333333333333337, "action": "flag", "in_language": true, "attributes": {}}', 1798779836.241344, 1798779836.241344, 'f2c74cf95aec29ca2e164c0e35673373', true, '\x43de3a417d75f4818c5a553268b80ce3', '1', '@bob', 'Alex', 'year-9', 'https://forum.example/1', NULL, NULL, NULL, DEFAULT);
INSERT INTO public.messages VALUES (3, 'thanks for the café 😀', '{"label": "none", "scores": {"none": 0.33333333333333337, "insult": 0.33333333333333337, "threat": 0.33333333333333337}, "harm": 0.6666666666666666, "flagged": true, "confidence": 0.33333333333333337, "action": "flag", "in_language": true, "attributes": {}}', 1798779836.2902386, 1798779836.2902386, 'cec6e48cb1fded98662c857a1fd7f602', true, '\x68a90152c04505f5f2f397b31c134470', '2', 'Ann', 'Alex', 'year-9', 'https://forum.example/2', NULL, NULL, NULL, DEFAULT);
INSERT INTO public.messages VALUES (4, 'Nobody likes you,
"l0ser"', '{"label": "none", "scores": {"none": 0.33333333333333337, "insult": 0.33333333333333337, "threat": 0.33333333333333337}, "harm": 0.6666666666666666, "flagged": true, "confidence": 0.33333333333333337, "action": "flag", "in_language": true, "attributes": {}}', 1798779836.3552518, 1798779836.3552518, 'eb445575552475086a0aa10d4b94c466', true, '\x26a6ce94f8d2ece150a6caa06e71f7d0', '3', 'José García', 'Alex', 'year-9', 'https://forum.example/3', NULL, NULL, NULL, DEFAULT);
INSERT INTO public.messages VALUES (5, '=1+1 you ugly moron', '{"label": "none", "scores": {"none": 0.33333333333333337, "insult": 0.33333333333333337, "threat": 0.33333333333333337}, "harm": 0.6666666666666666, "flagged": true, "confidence": 0.33333333333333337, "action": "flag", "in_language": true, "attributes": {}}', 1798779836.418723, 1798779836.418723, '347072a6a542d766dfc58208d98db722', true, '\x0e5b96c0aaf7d37b171e575a6421a516', '4', 'pupil1', 'Alex', 'year-9', 'https://forum.example/4', NULL, NULL, NULL, DEFAULT);
INSERT INTO public.messages VALUES (6, 'go away you idiot', '{"label": "none", "scores": {"none": 0.33333333333333337, "insult": 0.33333333333333337, "threat": 0.33333333333333337}, "harm": 0.6666666666666666, "flagged": true, "confidence": 0.33333333333333337, "action": "flag", "in_language": true, "attributes": {}}', 1798779836.4700665, 1798779836.4700665, 'b4aab61f34c425c27415de22743cc77d', true, '\x5e3322c682b4e46a737ec3a18be48fc2', '5', 'pupil2', 'Alex', 'year-9', 'https://forum.example/5', NULL, NULL, '<b>go away</b> you idiot', DEFAULT);
INSERT INTO public.messages VALUES (7, 'you are trash, Alex', '{"label": "none", "scores": {"none": 0.33333333333333337, "insult": 0.33333333333333337, "threat": 0.33333333333333337}, "harm": 0.6666666666666666, "flagged": true, "confidence": 0.33333333333333337, "action": "flag", "in_language": true, "attributes": {}}', 1798779836.5426056, 1798779836.5426056, '1f2afdb80678e316125dc002d237314c', true, '\x0e71c9d61a801b86235274dfab92b15d', '6', 'pupil3', 'Alex', 'year-9', 'https://forum.example/6', NULL, NULL, NULL, DEFAULT);
INSERT INTO public.messages VALUES (8, 'everyone hates you, Alex', '{"label": "none", "scores": {"none": 0.33333333333333337, "insult": 0.33333333333333337, "threat": 0.33333333333333337}, "harm": 0.6666666666666666, "flagged": true, "confidence": 0.33333333333333337, "action": "flag", "in_language": true, "attributes": {}}', 1798779836.5647607, 1798779836.5647607, '1f2afdb80678e316125dc002d237314c', true, '\x2aaa0d08e3a122ebeb3a8ad58d25d4f9', '7', 'pupil3', 'Alex', 'year-9', 'https://forum.example/7', NULL, NULL, NULL, DEFAULT);
INSERT INTO public.messages VALUES (9, 'see you at six', '{"label": "none", "scores": {"none": 0.33333333333333337, "insult": 0.33333333333333337, "threat": 0.33333333333333337}, "harm": 0.6666666666666666, "flagged": true, "confidence": 0.33333333333333337, "action": "flag", "in_language": true, "attributes": {}}', 1798779836.5908778, 1798779836.5908778, '444b4868b131245bc18ffeea07c0cc25', true, '\x953d1c8161d6c2eaf8834e68a39f73a4', '8', 'pupil4', 'Alex', 'year-9', 'https://forum.example/8', NULL, NULL, NULL, DEFAULT);


--
-- Data for Name: seats; Type: TABLE DATA; Schema: public; Owner: -
--



--
-- Data for Name: sessions; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.sessions VALUES ('a839d9694e2b57084998bd0a0e0a467c5ef0675a895cdece7284f0e33bccbc72', 'ann', 1798823035.8684828);
INSERT INTO public.sessions VALUES ('9767009e033bddb8afc06cc930faf6a5e4b193366a4f7e04c0f61e54d2e6baae', 'bob', 1798823036.1456032);


--
-- Data for Name: settings; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.settings VALUES ('keep_days', '36500');
INSERT INTO public.settings VALUES ('sample', '1');
INSERT INTO public.settings VALUES ('webhook', '"http://127.0.0.1:9/reports"');
INSERT INTO public.settings VALUES ('webhook_secret', '"whsec_18LY5yLtPPOo9Mj6YwauReWjEMrx3H2CN+WW6c6zoi4="');


--
-- Data for Name: targets; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.targets VALUES ('alex', 7, 6, 1798779836.163797, 1798779836.5908778);


--
-- Name: actions_id_seq; Type: SEQUENCE SET; Schema: public; Owner: -
--

SELECT pg_catalog.setval('public.actions_id_seq', 8, true);


--
-- Name: corrections_id_seq; Type: SEQUENCE SET; Schema: public; Owner: -
--

SELECT pg_catalog.setval('public.corrections_id_seq', 7, true);


--
-- Name: deliveries_id_seq; Type: SEQUENCE SET; Schema: public; Owner: -
--

SELECT pg_catalog.setval('public.deliveries_id_seq', 8, true);


--
-- Name: guesses_id_seq; Type: SEQUENCE SET; Schema: public; Owner: -
--

SELECT pg_catalog.setval('public.guesses_id_seq', 2, true);


--
-- Name: messages_id_seq; Type: SEQUENCE SET; Schema: public; Owner: -
--

SELECT pg_catalog.setval('public.messages_id_seq', 11, true);


--
-- Name: accounts accounts_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.accounts
    ADD CONSTRAINT accounts_pkey PRIMARY KEY (name);


--
-- Name: actions actions_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.actions
    ADD CONSTRAINT actions_pkey PRIMARY KEY (id);


--
-- Name: alembic_version alembic_version_pkc; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.alembic_version
    ADD CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num);


--
-- Name: corrections corrections_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.corrections
    ADD CONSTRAINT corrections_pkey PRIMARY KEY (id);


--
-- Name: counts counts_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.counts
    ADD CONSTRAINT counts_pkey PRIMARY KEY (status);


--
-- Name: deliveries deliveries_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.deliveries
    ADD CONSTRAINT deliveries_pkey PRIMARY KEY (id);


--
-- Name: guesses guesses_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.guesses
    ADD CONSTRAINT guesses_pkey PRIMARY KEY (id);


--
-- Name: holds holds_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.holds
    ADD CONSTRAINT holds_pkey PRIMARY KEY (item);


--
-- Name: items items_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.items
    ADD CONSTRAINT items_pkey PRIMARY KEY (id);


--
-- Name: messages messages_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.messages
    ADD CONSTRAINT messages_pkey PRIMARY KEY (id);


--
-- Name: seats seats_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.seats
    ADD CONSTRAINT seats_pkey PRIMARY KEY (seat);


--
-- Name: sessions sessions_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.sessions
    ADD CONSTRAINT sessions_pkey PRIMARY KEY (digest);


--
-- Name: settings settings_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.settings
    ADD CONSTRAINT settings_pkey PRIMARY KEY (name);


--
-- Name: targets targets_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.targets
    ADD CONSTRAINT targets_pkey PRIMARY KEY (name);


--
-- Name: actions_item; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX actions_item ON public.actions USING btree (item);


--
-- Name: corrections_action; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX corrections_action ON public.corrections USING btree (action);


--
-- Name: corrections_current; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX corrections_current ON public.corrections USING btree (current, id);


--
-- Name: corrections_message; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX corrections_message ON public.corrections USING btree (message, author);


--
-- Name: corrections_writer; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX corrections_writer ON public.corrections USING btree (writer);


--
-- Name: deliveries_due; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX deliveries_due ON public.deliveries USING btree (due);


--
-- Name: deliveries_item; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX deliveries_item ON public.deliveries USING btree (item, id);


--
-- Name: items_author; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX items_author ON public.items USING btree (author, status, priority DESC, id);


--
-- Name: items_changed; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX items_changed ON public.items USING btree (status, changed);


--
-- Name: items_label; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX items_label ON public.items USING btree (label, status, priority DESC, id);


--
-- Name: items_pattern; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX items_pattern ON public.items USING btree (target, harmful, author, written);


--
-- Name: items_target; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX items_target ON public.items USING btree (target, status, priority DESC, id);


--
-- Name: items_thread; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX items_thread ON public.items USING btree (thread, status, priority DESC, id);


--
-- Name: items_urgency; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX items_urgency ON public.items USING btree (status, priority DESC, id);


--
-- Name: messages_age; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX messages_age ON public.messages USING btree (kept, received);


--
-- Name: messages_identity; Type: INDEX; Schema: public; Owner: -
--

CREATE UNIQUE INDEX messages_identity ON public.messages USING btree (identity);


--
-- Name: messages_search; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX messages_search ON public.messages USING gin (search);


--
-- Name: messages_thread; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX messages_thread ON public.messages USING btree (thread, written, id);


--
-- Name: messages_writer; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX messages_writer ON public.messages USING btree (writer);


--
-- Name: targets_messages; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX targets_messages ON public.targets USING btree (messages, last);


--
-- Name: actions actions_item_fkey; Type: FK CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.actions
    ADD CONSTRAINT actions_item_fkey FOREIGN KEY (item) REFERENCES public.items(id) ON DELETE CASCADE;


--
-- Name: holds holds_item_fkey; Type: FK CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.holds
    ADD CONSTRAINT holds_item_fkey FOREIGN KEY (item) REFERENCES public.items(id) ON DELETE CASCADE;


--
-- Name: holds holds_seat_fkey; Type: FK CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.holds
    ADD CONSTRAINT holds_seat_fkey FOREIGN KEY (seat) REFERENCES public.seats(seat) ON DELETE CASCADE;


--
-- Name: items items_id_fkey; Type: FK CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.items
    ADD CONSTRAINT items_id_fkey FOREIGN KEY (id) REFERENCES public.messages(id) ON DELETE CASCADE;


--
-- Name: sessions sessions_name_fkey; Type: FK CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.sessions
    ADD CONSTRAINT sessions_name_fkey FOREIGN KEY (name) REFERENCES public.accounts(name) ON DELETE CASCADE;


--
-- PostgreSQL database dump complete
--

\unrestrict BxAvkgjNrlfE1aLTDnJAUr1EPShRtSwYjmtP21OWVKOCCR2aIN8E5BezOiS8jeI

