//! Ranks documents by their similarity to a query: `cargo run --release --example embed -- EMBEDDING_MODEL`.

use minke::{Model, Options};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = std::env::args_os().nth(1).ok_or("pass an embedding model's path")?;
    let mut options = Options::default();
    options.context = Some(512);
    options.parallel = 8;
    let mut session = Model::open(path)?.load(&options)?;

    let documents = ["Minke whales feed on krill and herring.", "Bread needs flour, water and salt."];
    let vectors = session.embed(documents)?.vectors;
    // Qwen3-Embedding and e5-mistral expect an instruction before a query, and none before a document.
    let query = "Instruct: Find passages that answer the question\nQuery: What do whales eat?";
    let query = session.embed([query])?.vectors.remove(0);

    for (document, vector) in documents.iter().zip(&vectors) {
        // For vectors of length 1, the dot product is the cosine similarity.
        let similarity: f32 = query.iter().zip(vector).map(|(a, b)| a * b).sum();
        println!("{similarity:.3} {document}");
    }
    Ok(())
}
