import { cookies } from "next/headers";

async function save(form) {
  "use server";
  (await cookies()).set("word", form.get("word"));
}

export default async function Page() {
  const word = (await cookies()).get("word")?.value;
  return (
    <form action={save}>
      <h1>{word ? `saved ${word}` : "empty"}</h1>
      <input name="word" />
      <button>Save</button>
    </form>
  );
}
