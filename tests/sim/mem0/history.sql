BEGIN TRANSACTION;
CREATE TABLE history (
                        id           TEXT PRIMARY KEY,
                        memory_id    TEXT,
                        old_memory   TEXT,
                        new_memory   TEXT,
                        event        TEXT,
                        created_at   DATETIME,
                        updated_at   DATETIME,
                        is_deleted   INTEGER,
                        actor_id     TEXT,
                        role         TEXT
                    );
INSERT INTO "history" VALUES('cfd62521-e98b-4236-b355-9fdb91c39ec8','b4278530-56da-4163-8ecb-11e38aac9f48',NULL,'likes tea','ADD','2027-01-04T17:48:51.301002+00:00','2027-01-04T17:48:51.301002+00:00',0,NULL,'user');
INSERT INTO "history" VALUES('ece85eda-0ec6-42b9-854a-de958a22f96e','f072ce27-d375-4d30-bff1-9ce33b226241',NULL,'lives in Rome','ADD','2027-01-04T17:48:51.391715+00:00','2027-01-04T17:48:51.391715+00:00',0,NULL,'user');
INSERT INTO "history" VALUES('833c04d9-244c-42b4-87bf-84ad282cc92d','acea4aa6-5eab-495d-8afa-8567a28378ec',NULL,'has a cat','ADD','2027-01-04T17:48:51.430897+00:00','2027-01-04T17:48:51.430897+00:00',0,NULL,'user');
INSERT INTO "history" VALUES('98f27221-4d43-4213-9fd5-49415c49014c','b4278530-56da-4163-8ecb-11e38aac9f48','likes tea','likes coffee','UPDATE','2027-01-04T17:48:51.301002+00:00','2027-01-04T17:48:51.445831+00:00',0,NULL,'user');
INSERT INTO "history" VALUES('9a1d7ff5-d3ab-411f-891e-fde0e6e33ed1','acea4aa6-5eab-495d-8afa-8567a28378ec','has a cat',NULL,'DELETE','2027-01-04T17:48:51.430897+00:00','2027-01-04T17:48:51.457323+00:00',1,NULL,'user');
INSERT INTO "history" VALUES('784a7d73-18c2-425c-847c-93c5ca93494a','c1dc0242-01ee-4b41-9768-310b78cfbba9',NULL,'never found','ADD','2027-01-04T17:48:51.480608+00:00','2027-01-04T17:48:51.480608+00:00',0,NULL,'user');
CREATE TABLE messages (
                        id TEXT PRIMARY KEY,
                        session_scope TEXT,
                        role TEXT,
                        content TEXT,
                        name TEXT,
                        created_at DATETIME
                    );
COMMIT;
