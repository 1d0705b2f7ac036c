-- A registry in format 2, as commit 29dd047 wrote it. Every later version must open it.
CREATE TABLE public.runtimes (
    tenant text NOT NULL,
    name text NOT NULL,
    definition bytea NOT NULL,
    stamp text DEFAULT ''::text NOT NULL
);
CREATE TABLE public.toolcell_format (
    version integer NOT NULL,
    stamp text DEFAULT ''::text NOT NULL
);
CREATE TABLE public.tools (
    tenant text NOT NULL,
    name text NOT NULL,
    definition bytea NOT NULL,
    stamp text DEFAULT ''::text NOT NULL
);
INSERT INTO public.runtimes VALUES ('default', 'posix', '\x0a540a0c72756e74696d652e746f6d6c12446e616d65203d2022706f736978220a657874656e73696f6e73203d205b222e706f736978225d0a636f6d6d616e64203d205b227368222c20227b736f757263657d225d0a', '7b8d04d191bcc4bc57a10bf5');
INSERT INTO public.toolcell_format VALUES (2, '8dce9d3be75122caad6e4e26');
INSERT INTO public.tools VALUES ('default', 'greet', '\x0a05677265657412064772656574731a06707974686f6e2233646566206d61696e2878293a2072657475726e206f70656e2827776f726427292e726561642829202b20785b276e616d65275d3a257b2274797065223a226f626a656374222c227265717569726564223a5b226e616d65225d7d500162090900000000000014406a0f0a04776f7264120748656c6c6f2c20', 'b424785b0bf07ab28662e288');
INSERT INTO public.tools VALUES ('default', 'answer', '\x0a06616e737765721a05706f73697822076563686f2034325001', '6561bae9f89ec084ee34eec6');
ALTER TABLE ONLY public.runtimes
    ADD CONSTRAINT runtimes_pkey PRIMARY KEY (tenant, name);
ALTER TABLE ONLY public.toolcell_format
    ADD CONSTRAINT toolcell_format_pkey PRIMARY KEY (version);
ALTER TABLE ONLY public.tools
    ADD CONSTRAINT tools_pkey PRIMARY KEY (tenant, name);
