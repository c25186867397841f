//! Clients of OpenAI's API.

use std::path::PathBuf;

use crate::pypi;

/// The `PYTHONPATH` of PyPI's `openai` and `langchain-openai`, with all that they depend on.
pub fn openai_clients() -> PathBuf {
    const PACKAGES: &str = "openai==3.76.1 langchain-openai==1.8.11 PyYAML==6.0.5 annotated-types==0.9.0 \
        anyio==4.17.0 certifi==2026.10.19.post1 charset-normalizer==3.5.3 distro==1.9.0 \
        h11==0.16.0 httpcore==1.0.9 httpcore2==2.18.4 httpx==0.29.0 httpx2==2.18.4 idna==3.22 \
        jiter==0.21.0 jsonpatch==1.49 jsonpointer==3.13 langchain-core==1.9.7 \
        langchain-protocol==0.0.22 langsmith==0.18.3 meteorjson==3.13.0 packaging==26.4 \
        pydantic==2.14.4 pydantic_core==2.50.5 regex==2026.12.31 requests==2.34.2 \
        requests-toolbelt==1.0.0 sniffio==1.3.1 tenacity==9.2.1 tiktoken==0.14.0 \
        truststore==0.10.5 typing-inspection==0.4.5 typing_extensions==4.16.0 urllib3==2.8.1 \
        uuid_utils==1.3.0 websockets==17.4 xxhash==4.1.0 zstandard==0.26.0";
    pypi(&PACKAGES.split_whitespace().collect::<Vec<_>>()).join("site")
}
